"""The files that we write are netCDF: h5netcdf and the reference C library read back what was written.

We read what they write, too.
"""

import lzma

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import neuro_aif as na
from neuro_aif.traces.storage import hdf5_reader, hdf5_writer, netcdf
from tests.helpers.references import DATA_DIRECTORY

AXIS_NAMES = ["trial", "$x$ state", "γ", "empty"]


def assert_same_reading(path):
    with h5py.File(path) as file, xr.open_datatree(path, engine="h5netcdf") as expected:
        xr.testing.assert_identical(loaded := hdf5_reader.read_groups(file), expected)
        for node, expected_node in zip(loaded.subtree, expected.subtree):
            dtypes = [[(name, x.dtype) for name, x in each.variables.items()] for each in (node, expected_node)]
            assert (node.path, dtypes[0]) == (expected_node.path, dtypes[1])


def assert_round_trip(tree, path):
    netcdf.write_tree(tree, path)
    assert_same_reading(path)
    for engine in "h5netcdf", "netcdf4":
        with xr.open_datatree(path, engine=engine) as loaded:
            xr.testing.assert_identical(loaded, tree)
            assert list_contents(loaded) == list_contents(tree)


def list_contents(tree):
    return [
        (node.path, [(name, x.dtype.kind in "UO" or x.dtype) for name, x in node.data_vars.items()])
        for node in tree.subtree
    ]


@st.composite
def generate_trees(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    sizes = dict(zip(AXIS_NAMES, [*rng.integers(1, 5, 3), 0]))
    nodes = {}
    for path in "/", "z", "z/(b)", "a":
        variables = {}
        for name in draw(st.lists(st.sampled_from(["y", "x", "-1 ε"]), unique=True)):
            axes = draw(st.lists(st.sampled_from(AXIS_NAMES), unique=True, max_size=3))
            values = rng.integers(0, 3, [sizes[axis] for axis in axes])
            variables[name] = axes, values.astype(draw(st.sampled_from([bool, "i1", "i8", "f4", "f8", str])))
        labelled_axes = draw(st.lists(st.sampled_from(AXIS_NAMES[:3]), unique=True))
        nodes[path] = xr.Dataset(variables, {axis: [f"é{i}" for i in range(sizes[axis])] for axis in labelled_axes})
    return xr.DataTree.from_dict(nodes)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(generate_trees())
def test_random_trees_are_read_back_by_both_libraries(tmp_path_factory, tree):
    assert_round_trip(tree, tmp_path_factory.mktemp("netcdf") / "tree.nc")


@pytest.fixture
def traces():
    traces = na.simulate(na.tasks.tmaze(), 3, agents=2, seed=0, record="beliefs").sel(agent=1)
    traces.attrs |= {"note": "", "sites": ["A", "Ω"], "doses": [0.5, 1.0], "day": 3, "long": "x" * 100_000}
    traces["extra"] = xr.Dataset(
        {"side": (("trial", "side"), np.eye(3)), "rt": ("trial", [0.3, np.nan, np.inf], {"units": "s"})},
        {"date": ("trial", pd.date_range("2020-01-01", periods=3).as_unit("ns"))},
    )
    return traces


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_traces_that_xarray_wrote_are_loaded(engine, traces, tmp_path):
    traces.to_netcdf(tmp_path / "traces.nc", engine=engine)
    xr.testing.assert_identical(na.load(tmp_path / "traces.nc"), traces)


@pytest.mark.parametrize("name", ["schemes_format_1", "hierarchy_format_2", "traces_format_3"])
def test_the_samples_are_read_as_xarray_reads_them(name, tmp_path):
    (tmp_path / "traces.nc").write_bytes(lzma.decompress((DATA_DIRECTORY / f"{name}.nc.xz").read_bytes()))
    assert_same_reading(tmp_path / "traces.nc")


def test_traces_with_additions_are_read_back_by_both_libraries(traces, tmp_path):
    traces.attrs["site"] = np.str_("A")
    assert_round_trip(traces, tmp_path / "traces.nc")
    with h5py.File(tmp_path / "traces.nc") as file:  # HDF5 checks the links in both directions
        assert h5py.h5ds.is_attached(file["actions/probability"].id, file["trial"].id, 0)
        assert not h5py.h5ds.is_attached(file["actions/probability"].id, file["trial"].id, 1)


def test_a_lazy_variable_is_written_in_slabs_with_its_compression(tmp_path, monkeypatch):
    pytest.importorskip("dask")
    monkeypatch.setattr(hdf5_writer, "_CHUNK_BYTES", 8_000)
    monkeypatch.setattr(hdf5_writer, "_SLAB_BYTES", 24_000)
    tree = xr.DataTree(xr.Dataset({"x": (("a", "b"), np.arange(30_003.0).reshape(3, -1))}).chunk(a=2, b=4000))
    tree["x"].encoding["zlib"] = True
    assert_round_trip(tree, tmp_path / "tree.nc")
    assert (tmp_path / "tree.nc").stat().st_size < tree.nbytes / 3


@pytest.mark.parametrize(
    "attributes",
    [{"NAME": "a"}]
    + [{"x": value} for value in (None, True, {"a": 1}, np.eye(2), [[1], [1, 2]], [1, "a"], "a\0", ["a\0b", "c"])],
)
def test_an_attribute_that_netcdf_cannot_store_is_named(attributes, tmp_path):
    with pytest.raises(na.InputError, match=f"'{next(iter(attributes))}'.*/group"):
        netcdf.write_tree(xr.DataTree.from_dict({"group": xr.Dataset(attrs=attributes)}), tmp_path / "tree.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (xr.Dataset(coords={"state": ["a\0b", "c"]}), r"'state' of /group has the character '\\x00' in 'a\\x00b'"),
        (xr.Dataset(coords={"state": ["\ud800"]}), r"'state' of /group has the character '\\ud800'"),
        (xr.Dataset({"a\0b": 1}), r"name of a group, variable or axis in /group has the character '\\x00'"),
        (xr.Dataset({"x": ("a\0b", [1])}), r"name of a group, variable or axis in /group has the character '\\x00'"),
        (xr.Dataset(attrs={"a\0b": 1}), r"name of an attribute of /group has the character '\\x00'"),
        (xr.Dataset(attrs={3: 1}), "name of an attribute of /group is 3"),
        (xr.Dataset({"x": ("row", np.array([1, "a"], object))}), "'x' of /group cannot be saved"),
    ],
)
def test_a_name_or_label_that_netcdf_cannot_store_is_named(dataset, message, tmp_path):
    with pytest.raises(na.InputError, match=message):
        netcdf.write_tree(xr.DataTree.from_dict({"group": dataset}), tmp_path / "tree.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([0.5, 2], "f2"), np.array([0.5, 2], "f4")),
        (np.array([1500, 2], "m8[ms]"), np.array([1500, 2], "m8[ms]")),
        (pd.Categorical(["late", "early"]), np.array(["late", "early"])),
        (pd.array([1, None]), np.array([1, np.nan])),
    ],
)
def test_added_variables_of_other_dtypes_keep_their_values(values, expected, traces, tmp_path):
    traces["added"] = xr.Dataset({"x": ("item", values), "rt": ("item", [1, 2], {"units": "seconds"})})
    traces["added"].attrs["gain"] = np.float16(0.5)
    na.save(traces, tmp_path / "traces.nc")
    with xr.open_datatree(tmp_path / "traces.nc", engine="netcdf4") as opened:
        for loaded in na.load(tmp_path / "traces.nc")["added"], opened["added"]:
            np.testing.assert_array_equal(loaded.x.values, expected, strict=True)
            assert loaded.rt.dtype == int and loaded.attrs == {"gain": 0.5}
