"""Every form of `data` must give what the same samples give as files."""

import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import build, draw, lay_out, perceptron, quantize, save_samples

import bitwright


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


class Indexed:
    def __init__(self, samples):
        self.samples = samples

    def __getitem__(self, index):
        return self.samples[index]["x"]


def one_buffer(samples):
    buffer = np.empty_like(samples[0]["x"])
    for sample in samples:
        buffer[:] = sample["x"]
        yield buffer


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "list of dicts": list,
    "generator of dicts": iter,
    "arrays": lambda samples: [sample["x"] for sample in samples],
    "tuples": lambda samples: ((sample["x"],) for sample in samples),
    "tuples with targets": lambda samples: ([sample["x"], sample["x"] * 2] for sample in samples),
    "DLPack": lambda samples: ({"x": OnlyDLPack(sample["x"])} for sample in samples),
    "reader": Reader,
    "indexed": Indexed,
    "one buffer": one_buffer,
    "stacked array": lambda samples: np.stack([sample["x"] for sample in samples]),
    "stacked dict": lambda samples: {"x": np.stack([sample["x"] for sample in samples])},
    "float64": lambda samples: [sample["x"].astype("f8") for sample in samples],
    "big-endian": lambda samples: [sample["x"].astype(">f4") for sample in samples],
    "column-major": lambda samples: [np.asfortranarray(sample["x"]) for sample in samples],
    "unaligned": lambda samples: [unaligned(sample["x"]) for sample in samples],
    "nested lists": lambda samples: [{"x": sample["x"].tolist(), "path": Path()} for sample in samples],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.thinned(3)
def test_each_form_gives_the_model_that_files_give(form, verify):
    samples = draw(lay_out(perceptron()), 24)
    quantize(*[] if verify else ["--no-verify"])
    result = bitwright.quantize("model.onnx", FORMS[form](samples), precision="w8a8", verify=verify)
    assert result.model.to_bytes() == Path("out.onnx").read_bytes()


def test_a_stream_is_cut_and_joined_to_a_fixed_batch_as_files_are():
    rng = np.random.default_rng(0)
    samples = [{"x": rng.normal(size=(rows, 32)).astype("f4")} for rows in (3, 1, 9, 2, 4)]
    streamed = bitwright.calibrate(perceptron(batch=4), iter(samples))
    assert streamed == bitwright.calibrate(perceptron(batch=4), save_samples(samples))
    assert streamed.batches == 5


@pytest.mark.parametrize("pair", [lambda x, y: (x, y), lambda x, y: ({"x": x}, y), lambda x, y: {"x": x, "labels": y}])
def test_labels_give_the_accuracy(pair):
    model = build("(float[n,3] x) => (float[n,3] y) { y = MatMul(x, w) }", w=np.eye(3))
    rows = np.eye(3, dtype="f4")
    data = (pair(rows, np.array([0, 1, 0])) for _ in range(2))
    assert bitwright.verify(model, model, data).accuracy == pytest.approx(2 / 3)


def test_tuples_follow_the_order_of_the_inputs_and_strings_pass():
    model = build("(float[2] b, string[2] a) => (float[2] y) { n = Cast<to=1>(a) y = Sub(b, n) }")
    seen = {}
    bitwright.observe(model, [(np.array([5.0, 7.0]), np.array(["1", "2.5"]))], seen.__setitem__)
    assert seen["y"].tolist() == [4, 4.5]
    data = ({"b": np.ones(2), "a": ["1", b"2"]} for _ in range(2))
    assert bitwright.verify(model, model, data).samples == 2


def test_only_a_second_pass_needs_the_disk_and_nothing_stays_there(monkeypatch):
    samples = draw(perceptron(), 12)
    Path("spool").mkdir()
    monkeypatch.setenv("TMPDIR", "spool")
    assert bitwright.quantize(perceptron(), iter(samples), precision="w8a8").verdict.held_out
    assert list(Path("spool").iterdir()) == []
    monkeypatch.setenv("TMPDIR", "missing")
    assert bitwright.calibrate(perceptron(), iter(samples)).batches == 12
    assert bitwright.quantize(perceptron(), iter(samples), precision="w8a8", verify=False, effort="low").layers
    with pytest.raises(bitwright.InputError, match="set TMPDIR"):
        bitwright.quantize(perceptron(), iter(samples), precision="w8a8")


def test_one_generator_can_be_both_data_and_eval_data():
    samples = iter(draw(perceptron(), 6))
    verdict = bitwright.quantize(perceptron(), samples, eval_data=samples, precision="w8a8").verdict
    assert (verdict.samples, verdict.held_out) == (12, False)


def test_a_generator_runs_on_the_callers_thread_and_its_samples_are_not_kept():
    threads, yielded, alive = set(), [], []

    def generate():
        for _ in range(50):
            sample = np.ones((1, 32), "f4")
            threads.add(threading.current_thread())
            yielded.append(weakref.ref(sample))
            alive.append(sum(reference() is not None for reference in yielded))
            yield sample

    bitwright.quantize(perceptron(), generate(), precision="w8a8")
    assert threads == {threading.current_thread()}
    assert max(alive) <= 3


GOOD = np.zeros((2, 32), "f4")


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (7, TypeError, "data is of type int; give a path, an iterable"),
        (lambda: [], TypeError, "give what calling it returns"),
        (Reader, TypeError, "give what calling it returns"),
        ([], ValueError, "no samples in data"),
        (iter(()), ValueError, "must be made anew"),
        (["a.npz"], TypeError, "sample 0 of data is a path; give the folder"),
        ([object()], TypeError, "sample 0 of data is of type object; give a dict of arrays"),
        ([GOOD, None], TypeError, "sample 1 of data is None"),
        ([[1.0, 2.0]], TypeError, "first part of sample 0 of data is of type float"),
        ([{0: GOOD}], TypeError, "a key of sample 0 of data is of type int"),
        ([{"x": None}], TypeError, "'x' of sample 0 of data is None"),
        ([{"x": [[1], [1, 2]]}], TypeError, "cannot be read as an array"),
        ([{"X": GOOD}], ValueError, r"no array for the input 'x' \(the named arrays are 'X'\)"),
        ([GOOD.astype("c8")], TypeError, "dtype complex64; give real numbers"),
        ([GOOD.astype(object)], TypeError, "dtype object"),
        ([GOOD.astype(str)], ValueError, "string cannot be converted to float32; give the samples in the model's type"),
        ([GOOD, GOOD.T], ValueError, r"sample 1 of data: the input 'x' takes float32\[batch,32\].*\[32,2\]; prepare"),
        (iter([GOOD, GOOD + np.nan]), ValueError, "sample 1 of data: input 'x': it holds NaN"),
        ("missing", ValueError, "'missing' do not exist"),
    ],
)
def test_bad_data_is_named_with_its_remedy(data, kind, message):
    with pytest.raises(kind, match=message) as raised:
        bitwright.calibrate(perceptron(), data)
    assert isinstance(raised.value, bitwright.InputError)
