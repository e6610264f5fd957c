"""The operations that can be imported."""

from containers.formats.wiring.translation import Translations

OPERATIONS = Translations()
