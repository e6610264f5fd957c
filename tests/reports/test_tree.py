"""print(model)."""

import containers as c


def test_a_model_prints_like_its_constructors_without_defaults():
    branches = {"wide": c.Conv2d(3, 40, 3, padding=1), "deep": c.Sequential(c.Conv2d(3, 2, 1, bias=False), c.ReLU())}
    assert str(c.Sequential(c.Concat(branches, axis=-3), c.Dropout(0.25))).splitlines() == [
        "Sequential()",
        "├─ 0: Concat(axis=-3)",
        "│  ├─ wide: Conv2d(3, 40, 3, padding=1)  # 1,120 parameters",
        "│  └─ deep: Sequential()",
        "│     ├─ 0: Conv2d(3, 2, 1, bias=False)  # 6 parameters",
        "│     └─ 1: ReLU()",
        "└─ 1: Dropout(p=0.25)",
    ]


def test_a_merge_is_shown():
    assert str(c.Branches(c.ReLU(), merge=c.Add())).splitlines()[0] == "Branches(merge=Add())"


def test_depth_is_no_limit():
    model = c.ReLU()
    for _ in range(1500):
        model = c.Sequential(model)
    assert len(str(model).splitlines()) == 1501
