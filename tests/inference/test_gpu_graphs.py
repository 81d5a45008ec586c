"""The graphs that a GPU runs: their CUDA kernels, their precision and their batches."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldcut.core.config import RuntimeConfig
from foldcut.inference.batching import plan_batches
from foldcut.inference.cards import compute_sha256, load_card
from foldcut.inference.device import CudaError
from foldcut.inference.esm.encoder import Encoder, Readout
from foldcut.inference.esm.fused_session import VerifiedSession, build_fused_inputs
from foldcut.inference.esm.fusion import build_fused_graph
from foldcut.inference.esm.weights import Checkpoint, convert_checkpoint, fetch_checkpoint
from foldcut.inference.sessions import BUILT_FOR_CUDA, open_session
from foldcut.methods.pairnet.network import pad_and_stack
from foldcut.run.worker import WorkerProcess

from support.commands import require_programs
from support.fake_cuda import build_fake_cuda, list_cpu_operators
from support.inputs import UBIQUITIN

SMALL_ESM = "facebook/esm2_t6_8M_UR50D"
# ONNX Runtime keeps arithmetic on shapes on the CPU, although these operators have CUDA kernels.
SHAPE_OPERATORS = {"Add", "Concat", "Gather", "Slice", "Unsqueeze"}


def parse_graph(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}').SerializeToString()


@require_programs("cc", "nm", "objdump")
@pytest.mark.skipif(not BUILT_FOR_CUDA, reason="this ONNX Runtime has no CUDA")
def test_the_cuda_provider_has_a_kernel_for_every_node(tmp_path, monkeypatch):
    seqnet = load_card("seqnet")
    readout = Readout.from_card(seqnet)
    esm_path = convert_checkpoint(readout.checkpoint, readout.head_mask, None, int8=False)
    graphs = [
        load_card("structnet").read(".padded.onnx"),
        load_card("distdom").read(".onnx"),
        *map(load_card("features").read, (".profile.onnx", ".distances.onnx")),
        *(
            build_fused_graph(esm_path, readout, seqnet.read(".padded.onnx"), float16=float16).SerializeToString()
            for float16 in (True, False)
        ),
    ]
    build_fake_cuda(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with closing(WorkerProcess()) as worker:
        for graph in graphs:
            assert worker.call(list_cpu_operators, graph, esm_path.parent) <= SHAPE_OPERATORS
        without_kernel = parse_graph("g (float[4, 4] x) => (float y) { t = Tanh(x) y = Det(t) }")
        assert worker.call(list_cpu_operators, without_kernel, tmp_path) == {"Det"}


@pytest.fixture(scope="module")
def small_model():
    """The smallest ESM-2, fused with a pair network that returns its inputs `pairs` and `present`."""
    rng = np.random.default_rng(0)
    mixes = rng.normal(size=(6, 2, 20)) * (np.arange(20) % 7 == 0)
    arrays = (array.astype(np.float32) for array in (mixes, rng.normal(size=320) / 10, rng.uniform(0.5, 2, 320)))
    readout = Readout(Checkpoint(SMALL_ESM, compute_sha256(fetch_checkpoint(SMALL_ESM, None)[1])), *arrays)
    esm_path = convert_checkpoint(readout.checkpoint, readout.head_mask, None, int8=False)
    pair_network = parse_graph("""
        g (float[B, L, 320] embedding, float[B, 2, L, L] pairs, float[B, L] present)
            => (float[B, 2, L, L] a, float[B, L] b) { a = Identity(pairs) b = Identity(present) }
    """)
    graphs = {flag: build_fused_graph(esm_path, readout, pair_network, float16=flag) for flag in (False, True)}
    sessions = {
        float16: open_session(graph.SerializeToString(), "cpu", data_directory=esm_path.parent)
        for float16, graph in graphs.items()
    }
    return SimpleNamespace(readout=readout, graphs=graphs, sessions=sessions)


@pytest.mark.parametrize(("float16", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_the_fused_graph_gives_the_pair_network_the_encoders_outputs(small_model, float16, tolerance):
    sequences = [UBIQUITIN[:62], UBIQUITIN[40:]]  # the first fills the 64 tokens
    encoder = Encoder(small_model.readout, RuntimeConfig("cpu", padded=True))
    expected = pad_and_stack([next(encoder.encode([sequence]))[1] for sequence in sequences], 64)
    outputs = small_model.sessions[float16].run(None, build_fused_inputs(sequences, 64))
    for name, values in zip(("pairs", "present", "embedding"), outputs, strict=True):
        assert np.linalg.norm(values - expected[name]) <= tolerance * np.linalg.norm(expected[name])


def test_only_linear_layers_and_fused_attention_run_in_float16(small_model):
    nodes = small_model.graphs[True].graph.node
    producers = {name: node for node in nodes for name in node.output}

    def is_float16(name):
        if (node := producers.get(name)) is None:
            return False
        if node.op_type == "Cast":
            return node.attribute[0].i == onnx.TensorProto.FLOAT16
        return is_float16(node.input[0])

    def count_float16(op_type):
        return sum(is_float16(node.input[0]) for node in nodes if node.op_type == op_type)

    assert (count_float16("MatMul"), count_float16("MultiHeadAttention")) == (6 * 4, 6)
    assert count_float16("LayerNormalization") == count_float16("Softmax") == count_float16("ReduceSum") == 0
    assert not is_float16("pairs")


class TestVerifiedSession:
    @staticmethod
    def open_session(small_model, factors, try_float16=True):
        """Return a session whose GPU multiplies its outputs by `factors[float16]`, which may be changed later."""

        def open_graph(device, float16):
            def run(outputs, inputs):
                factor = factors[float16] if device == "cuda" else 1
                if factor is None:
                    raise CudaError("no kernel")
                return [values * factor for values in small_model.sessions[float16].run(outputs, inputs)]

            return SimpleNamespace(run=run)

        return VerifiedSession(open_graph, try_float16=try_float16)

    @pytest.mark.parametrize(
        ("factor", "precision"), [(1, "float16"), (1.1, "float32"), (np.nan, "float32"), (None, "float32")]
    )
    def test_float16_is_used_only_if_it_agrees_with_the_cpu(self, small_model, factor, precision):
        assert self.open_session(small_model, {True: factor, False: 1}).esm_precision == precision

    def test_a_card_without_tensor_cores_uses_float32(self, small_model):
        assert self.open_session(small_model, {False: 1}, try_float16=False).esm_precision == "float32"

    def test_a_gpu_that_disagrees_in_float32_is_rejected(self, small_model):
        with pytest.raises(CudaError, match="differ from the CPU's"):
            self.open_session(small_model, {True: 1.1, False: 1.1})

    def test_a_batch_that_overflows_is_run_again_in_float32(self, small_model):
        factors, inputs = {True: 1, False: 1}, build_fused_inputs([UBIQUITIN[:30]], 64)
        session = self.open_session(small_model, factors)
        factors[True] = np.nan
        assert np.array_equal(session.run(None, inputs)[0], small_model.sessions[False].run(None, inputs)[0])


@given(st.lists(st.integers(1, 1400), max_size=200))
def test_padded_batches_are_sorted_and_bounded(lengths):
    plan = plan_batches(lengths, RuntimeConfig("cuda", padded=True))
    order = [index for indices, _ in plan for index in indices]
    assert sorted(order) == list(range(len(lengths)))
    assert [lengths[index] for index in order] == sorted(lengths)
    for indices, size in plan:
        assert size % 64 == 0 and len(indices) * size**2 <= 2**23
        assert all(size - 64 < lengths[index] <= size for index in indices)
