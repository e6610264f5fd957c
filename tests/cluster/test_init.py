import json
import re
import subprocess
import sys
from importlib.resources import files

import jsonschema
import pytest
import yaml

import cluster
from tests.cluster.support import branchwise, refusal


@pytest.mark.parametrize(("target", "provider"), [("machines", "local"), ("aws", "aws")])
def test_a_launcher_file_fits_rays_schema_and_is_private(target, provider, tmp_path):
    cluster.init(target=target, name="no", image="example.com/team/image:1.0")  # which YAML could take for false
    config = yaml.safe_load((tmp_path / "cluster.yaml").read_text())
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert (config["cluster_name"], config["provider"]["type"], config["auth_mode"]) == ("no", provider, "token")
    assert config["docker"]["image"] == "example.com/team/image:1.0"
    assert "--shm-size=8g" in config["docker"]["run_options"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "security_group" not in config["provider"]


def test_a_rayjobs_pods_and_volume_fit_kubernetes_schemas_and_it_is_private(tmp_path):
    import kubernetes_validate

    cluster.init(target="kuberay")
    claim, job = yaml.safe_load_all((tmp_path / "rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]} for group in groups]
    for resource in claim, *pods:
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    assert (job["apiVersion"], job["kind"], spec["authOptions"]) == ("ray.io/v1", "RayJob", {"mode": "token"})
    assert (groups[0]["serviceType"], groups[0]["enableIngress"]) == ("ClusterIP", False)
    for pod in pods:
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounts = {own["mountPath"]: volumes[own["name"]] for own in pod["spec"]["containers"][0]["volumeMounts"]}
        assert mounts["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Gi"}


def test_the_dockerfile_copies_files_that_are_there_and_pip_installs_its_wheel(tmp_path):
    written = branchwise("init", "new project").stdout.splitlines()
    wheel, script = re.findall(r"(?m)^COPY (\S+)", (tmp_path / "new project/Dockerfile").read_text())
    assert sorted(written) == sorted(f"new project/{name}" for name in (wheel, script, "Dockerfile", "cluster.yaml"))
    options = "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, f"new project/{wheel}"], check=True)
    source = "import cluster; cluster.init('again'); print(cluster.__file__)"
    found = subprocess.check_output([sys.executable, "-c", source], env={"PYTHONPATH": tmp_path / "site"}, text=True)
    assert found.startswith(str(tmp_path / "site"))
    assert (tmp_path / "again" / wheel).read_bytes() == (tmp_path / "new project" / wheel).read_bytes()


def test_it_overwrites_only_by_force(tmp_path):
    (tmp_path / "train.py").write_text("mine")
    assert "would overwrite train.py" in refusal("init")
    assert "is a file" in refusal("init", "--force", "train.py")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("train.py", "mine")]
    cluster.init(force=True)
    assert "Trainer" in (tmp_path / "train.py").read_text()
    cluster.init(target="kuberay")  # the files that they have in common are the same


@pytest.mark.parametrize("option", ["--name=My Cluster", "--name=a\nb: c", "--image=a;b", '--image=a"'])
def test_names_that_would_not_stay_text_are_refused(option, tmp_path):
    assert "cannot name" in refusal("init", option)
    assert not list(tmp_path.iterdir())
