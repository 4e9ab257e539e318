import pytest

import clickforest
from clickforest import UserError

JOB = "data:\n  train: logs/*.csv\nlabel: click\nfeatures:\n  user: categorical\n  price: numeric\n"


def load(tmp_path, text, *changes):
    (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return clickforest.load_job(tmp_path / "job.yaml", changes)


def test_paths_start_at_the_job_file(tmp_path):
    assert load(tmp_path, JOB).data.train == [str(tmp_path / "logs/*.csv")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    assert load(tmp_path, JOB.replace("\n", "\r\n").encode(encoding)) == load(tmp_path, JOB)


def test_names_stay_text(tmp_path):
    job = load(
        tmp_path, JOB + "  no: numeric\n  007: numeric\n  null: numeric\n  1.10: set\ngroup: on\n"
    )
    assert (list(job.features)[2:], job.group) == (["no", "007", "null", "1.10"], "on")


def test_set_reaches_into_short_forms(tmp_path):
    changes = ["model.hidden=[8, 4]", "features.user.min_count=5", "features.price=null"]
    job = load(tmp_path, JOB + "model: fnn\n", *changes, "train.dense.rate=1e-2", "train.search=no")
    assert (job.model.name, job.model.hidden, job.features["user"].min_count) == ("fnn", [8, 4], 5)
    assert (list(job.features), job.train.dense.rate, job.train.search) == (["user"], 0.01, False)
    assert clickforest.load_job(job) == job


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "modle: lr", "unknown key 'modle'; did you mean 'model'"),
        (JOB + "model: depfm", "model: unknown model 'depfm'; did you mean 'deepfm'"),
        (JOB + "model: {name: lr, hiden: [2]}", "model: unknown key 'hiden'"),
        (JOB + "model: {name: fm, width: wide}", "model: width: .*integer.*'wide'"),
        (JOB + "model: din", "needs a `sequence`"),
        (JOB + "model: mf", "exactly two categorical"),
        (JOB + "  ad: image\nmodel: lr", "cannot take the image 'ad'"),
        (JOB + "  x: numerc", "features: x: unknown kind 'numerc'; did you mean 'numeric'"),
        (JOB + "  x: {kind: set, seperator: ','}", "x: unknown key 'seperator'; did you mean"),
        (
            JOB + "  x: {kind: cross, of: [usr, price]}",
            "'usr', which is not a feature; did you mean",
        ),
        (JOB + "  x: {kind: sequence, of: price}", "which is numeric, not categorical"),
        (JOB + "  click: numeric", "cannot be an input"),
        (JOB + "  user: numeric", "line 7: the key 'user' is given twice"),
        (JOB + "\tx: numeric", "line 7: .*indent with spaces"),
        (JOB.replace("label: click\n", ""), "label: is required"),
        (JOB + "x: " + "[" * 5000, "nested deeper"),
        (JOB + "x: &a [*a]", "nested deeper"),
        (JOB + "x: !!python/object/apply:os.getcwd []", "line 7"),
        (JOB.encode() + "# é".encode("cp1252"), "not UTF-8"),
        ("click,user\n1,a", "not a job file"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


def test_the_json_schema_agrees_with_the_examples(request):
    import jsonschema
    import yaml

    validator = jsonschema.Draft202012Validator(clickforest.json_schema())
    for path in (request.config.rootpath / "examples").glob("*.yaml"):
        validator.validate(job := yaml.safe_load(path.read_text()))
    assert validator.is_valid(
        job | {"train": {"dense": "sgd"}, "model": {"name": "fm", "width": 4}}
    )
    for wrong in (
        {"model": "depfm"},
        {"features": {"x": {"kind": "set", "of": "y"}}},
        {"lable": "y"},
    ):
        assert not validator.is_valid(job | wrong)
