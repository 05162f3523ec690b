"""A bad file ends in a ModelError that names the cause, and an unusual one loads."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import ModelProto, NodeProto, TensorProto, external_data_helper

from fuseline.errors import ModelError
from fuseline.frontends.onnx.deciding import Unspecialised
from fuseline.frontends.onnx.importer import import_model
from fuseline.frontends.onnx.loading import load
from fuseline.frontends.onnx.tensors import read_tensor
from tests.support import assert_same, make_model, node, random, run_evaluator
from tests.test_cases import MODELS

X, WEIGHT = random(2, 3), random(3, seed=1)


def adder() -> ModelProto:
    return make_model([node("Add", "x w", "y")], {"x": X}, constants={"w": WEIGHT})


def saved(path: Path, location: str, offset: int = 0, length: int = WEIGHT.nbytes) -> Path:
    """The adder, with its weight said to be in another file."""
    model = adder()
    external_data_helper.set_external_data(model.graph.initializer[0], location, offset, length)
    model.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (adder().SerializeToString()[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (ModelProto(ir_version=10).SerializeToString(), "no graph"),
        (adder().SerializeToString().replace(b"Add", b"A\xff\xfe"), "corrupted"),
    ],
)
def test_not_a_model(tmp_path: Path, contents: bytes, cause: str) -> None:
    (path := tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=rf"model\.onnx.*{cause}"):
        import_model(path)
    with pytest.raises(ModelError, match=cause):
        import_model(contents)


def test_not_a_file(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for name, cause in ("absent", "No such file"), ("", "is a folder"), ("pipe", "not a regular file"):
        with pytest.raises(ModelError, match=cause):
            import_model(tmp_path / name)


def test_external_data_is_mapped_from_an_odd_path_and_offset(tmp_path: Path) -> None:
    path = saved(tmp_path / "mes modèles" / "A B.ONNX", "données.bin", offset=3)
    path.with_name("données.bin").write_bytes(b"abc" + WEIGHT.tobytes())
    assert_same(run_evaluator(path, {"x": X}), [X + WEIGHT])
    source = load(path)
    weight = read_tensor(source.proto.graph.initializer[0], source)
    assert np.shares_memory(weight, np.frombuffer(source.external("données.bin"), np.uint8))


def test_hugging_face_cache_loads(tmp_path: Path) -> None:
    saved(tmp_path / "blobs" / "1f", "model.onnx_data")
    (tmp_path / "blobs" / "2e").write_bytes(WEIGHT.tobytes())
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2e")
    assert_same(run_evaluator(snapshot / "model.onnx", {"x": X}), [X + WEIGHT])


@pytest.mark.parametrize("location", ["../outside", "inner/../../outside", "{root}/outside", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path: Path, location: str) -> None:
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    path = saved(tmp_path / "folder" / "model.onnx", location.format(root=tmp_path))
    path.with_name("link").symlink_to(tmp_path / "outside")
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_model(path)


@pytest.mark.parametrize(
    ("location", "offset", "length", "cause"),
    [
        ("absent", 0, 12, "'absent': No such file"),
        ("data", 4, 12, "too short"),
        ("data", 0, 8, "takes 12 bytes, but its data has 8"),
        ("data", -4, 12, "described as"),
    ],
)
def test_bad_external_data(tmp_path: Path, location: str, offset: int, length: int, cause: str) -> None:
    (tmp_path / "data").write_bytes(WEIGHT.tobytes())
    with pytest.raises(ModelError, match=f"'w'.*{cause}"):
        import_model(saved(tmp_path / "model.onnx", location, offset, length))


def test_external_data_needs_a_path(tmp_path: Path) -> None:
    with pytest.raises(ModelError, match="from its path"):
        import_model(saved(tmp_path / "model.onnx", "data").read_bytes())


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (TensorProto(data_type=TensorProto.FLOAT, dims=[3], raw_data=bytes(8)), "takes 12 bytes"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[3], float_data=[1]), "does not fill"),
        (TensorProto(data_type=TensorProto.INT4, dims=[9], raw_data=bytes(2)), "does not fill"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[-1], float_data=[1]), "negative dim"),
        (TensorProto(data_type=TensorProto.FLOAT, dims=[10**6, 10**6]), "past the limit"),
        (TensorProto(data_type=99, dims=[3]), "not an element type"),
    ],
)
def test_dims_and_data_disagree(weight: TensorProto, cause: str) -> None:
    model = adder()
    model.graph.initializer[0].CopyFrom(weight)
    model.graph.initializer[0].name = "w"
    with pytest.raises(ModelError, match=f"'w'.*{cause}"):
        import_model(model)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (
            [node("Neg", "b", "a"), node("Neg", "a", "b"), node("Neg", "b", "y")],
            "cycle through 'Neg:b', 'Neg:a'",
        ),
        ([node("Add", "x y", "y")], "cycle through 'Add:y'"),
        ([node("Neg", "ghost", "y")], "needs 'ghost'"),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "already defined"),
        ([node("ConstantOfShape", "huge", "y")], "past the limit"),
        ([node("Expand", "one huge", "y")], "past the limit"),
        ([node("Tile", "x huge", "y")], "past the limit"),
        ([node("Range", "one far one", "y")], "past the limit"),
        ([node("Expand", "one long", "ones"), node("Reshape", "one ones", "y")], "the limit"),
    ],
)
def test_bad_graph(nodes: list[NodeProto], cause: str) -> None:
    constants = {"one": 1, "huge": [10**6, 10**6], "long": [10**9], "far": 10**12}
    with pytest.raises(ModelError, match=cause):
        import_model(make_model(nodes, {"x": X}, constants=constants))


@settings(max_examples=400)
@given(
    st.sampled_from(MODELS), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=3)
)
def test_corruption_raises_nothing_else(path: Path, damage: list[tuple[float, int]]) -> None:
    contents = bytearray(path.read_bytes())
    for place, byte in damage:
        contents[int(place * (len(contents) - 1))] = byte
    with suppress(ModelError, Unspecialised):
        import_model(contents).verify()
