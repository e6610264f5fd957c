"""Training inside Ray Tune's trials."""

import json

from tests.scripting import run_script

SCRIPT = """
    import json, numpy as np, ray, containers as nn, parallel
    from ray import tune

    def train(engine):
        nn.manual_seed(0)
        model = nn.Concat(nn.Linear(2, 3), nn.Linear(2, 3), nn.Linear(2, 3)).astype("float64")
        with nn.Trainer(model, nn.MSELoss(), nn.Adam(), engine=engine, strategy="data") as trainer:
            trainer.fit((np.eye(2), np.ones((2, 9))), epochs=3, progress=False)
        return model(np.eye(2), engine=engine).sum()

    def trial(config):
        found, groups = {"threads": parallel.Threads().workers, "alone": train(None)}, ray.util.placement_group_table()
        with parallel.Ray() as engine:
            found |= {"ray": train(engine), "shape": [engine.workers, engine.threads]}
            found["new_groups"] = len(set(ray.util.placement_group_table()) - set(groups))
        try:
            parallel.Ray(workers=3)
        except parallel.CapacityError as error:
            found["refusal"] = str(error)
        tune.report({"found": json.dumps(found)})

    with parallel.Ray("local", workers=1):
        results = []
        for bundles in [{"CPU": 1}], [{"CPU": 0.5}, {"CPU": 1}]:
            resources, settings = tune.PlacementGroupFactory(bundles), tune.RunConfig(storage_path=FOLDER, verbose=0)
            tuner = tune.Tuner(tune.with_resources(trial, resources), run_config=settings)
            results.append(json.loads(tuner.fit()[0].metrics["found"]))
    print(json.dumps(results))
"""


def test_engines_stay_within_a_trials_resources(tmp_path):
    output = run_script(tmp_path, SCRIPT.replace("FOLDER", repr(str(tmp_path)))).stdout
    for found in json.loads(output.splitlines()[-1]):
        assert (found["threads"], found["shape"], found["new_groups"]) == (1, [1, 1], 0)
        assert abs(found["ray"] - found["alone"]) < 1e-12
        assert "3 CPU" in found["refusal"]
        assert "has 1" in found["refusal"]
