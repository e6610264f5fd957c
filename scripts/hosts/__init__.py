"""A test bed: several hosts on one machine, with a shaped network between them and none beyond.

`scripts/testbed -- COMMAND` makes one. The command finds its way round with `hosts()`:

    subprocess.run(hosts()[1].command("hostname"))
    hosts()[1].cut_link()
"""

from .handle import Host, hosts
from .namespaces import unavailable

__all__ = ["Host", "hosts", "unavailable"]
