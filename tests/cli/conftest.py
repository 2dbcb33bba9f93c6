import pytest

from sparkml_gpu.cli import main

QUICK = ["--param", "maxIter=5", "--param", "stepSize=0.5"]


@pytest.fixture
def run(spark, capsys):
    def command(*arguments, code=0):
        assert main(list(map(str, arguments))) == code, capsys.readouterr().err
        shown = capsys.readouterr()
        return shown.out + shown.err

    return command


@pytest.fixture
def train(run, tmp_path):
    def command(path, *more, label="sold", code=0):
        paths = "--input", path, "--model", tmp_path / "model"
        return run("train", *paths, "--label", label, *QUICK, *more, code=code)

    return command
