"""Writes a fuzzer's first inputs: `seeds.py TARGET FOLDER`. targets.h has their forms."""

import contextlib
import importlib
import struct
import sys
import tempfile
from pathlib import Path

GOLDEN = Path(__file__).parents[1] / "golden"
MAGIC = b"TTAPSEG\n"
QUESTIONS = 16
REPLAY_QUESTIONS = 5
MAX_FILE_BYTES = 256


def records_of(segment):
    data, offset, records = segment.read_bytes(), 24, b""
    while offset + 8 <= len(data):
        length = struct.unpack_from("<I", data, offset)[0] & 0x7FFFFFFF
        records += data[offset + 8 : offset + 8 + length]
        offset += 8 + -(-length // 8) * 8
    return records


def segments_of(trace):
    return [records_of(segment) for segment in sorted(trace.glob("*.seg"))]


def bare(trace):
    parts = segments_of(trace)
    for letter, suffix in ((b"S", "setup"), (b"C", "completions"), (b"X", "exception")):
        parts += [letter + file.read_bytes()[:MAX_FILE_BYTES] for file in trace.glob(f"*.{suffix}")]
    return b"".join(MAGIC + part for part in parts)


def recordings(scale):
    """Small traces of what the analyses care about. Another `scale` gives a run that differs."""
    import torch
    import torch.utils.checkpoint

    import torchtap

    def nan_in_backward():
        weight = torch.zeros(2, requires_grad=True, device="sim")
        (weight * scale).sqrt().sum().backward()

    def fused_kernels():
        function = torch.compile(lambda x: (torch.cat([x.softmax(0), x.log()]), x.sum()))
        function(torch.full((2,), -float(scale)))[0].tolist()

    def views_and_writes():
        x = torch.empty(2, 4)
        x[:, :2].fill_(scale)
        x.masked_fill(x > 0, -torch.inf).softmax(0).tolist()

    def training_step():
        model = torch.nn.Sequential(torch.nn.Linear(1, scale, bias=False), torch.nn.Dropout())
        with torch.profiler.record_function("forward"):
            model(torch.tensor([torch.nan])).sum().backward()
        torch.optim.SGD(model.parameters(), foreach=True).step()

    def events_and_errors():
        model = torch.nn.Sequential(torch.nn.Linear(1, scale, bias=False))
        x = torch.ones(1, requires_grad=True)
        y = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
        y.sum().backward()
        y.detach().numpy()
        y.view(5)

    def silent_bugs():
        model = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.Softmax(1)).bfloat16()
        optimizer = torch.optim.Adam(model.parameters(), 1e-6, fused=scale == 1)
        for index in (0, 1, 2):
            torch.manual_seed(0)
            x = torch.nn.functional.dropout(model(torch.tensor([index, 0])))
            loss = (x[:, :1] - torch.arange(300, 302).bfloat16()).sum()
            (loss + torch.nn.functional.cross_entropy(x, torch.tensor([0, 1]))).backward()
            optimizer.step()

    def leaks():
        model = torch.nn.Sequential(torch.nn.Linear(1, 300), torch.nn.ReLU(), torch.nn.Tanh())
        kept = [torch.frombuffer(bytearray(8), dtype=torch.uint8).to("sim")]
        for step in range(4):
            kept.append(model(torch.ones(scale, 1))[0, :1])
            if step == 0:
                kept[-1].backward()
            torchtap.step()
        torch.empty(2**60, dtype=torch.uint8, device="sim" if scale == 1 else "cpu")

    def collectives():
        torch.distributed.all_reduce(torch.ones(scale), async_op=True).wait()
        torch.distributed.all_gather([torch.empty(scale)], torch.ones(scale))

    if not torch.distributed.is_initialized():
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    with_memory = (leaks, events_and_errors, training_step)
    for program in (
        nan_in_backward,
        fused_kernels,
        views_and_writes,
        training_step,
        events_and_errors,
        silent_bugs,
        leaks,
        collectives,
    ):
        with tempfile.TemporaryDirectory() as folder:
            with (
                contextlib.suppress(RuntimeError, IndexError),
                torchtap.record(folder, values=True, stacks=True, memory=program in with_memory),
            ):
                program()
            yield bare(Path(folder))


def start_sim():
    sys.path.insert(0, str(GOLDEN.with_name("support")))
    importlib.import_module("sim")  # Its summaries come late.


def trace_seeds():
    start_sim()
    traces = [bare(GOLDEN / name) for name in ("v1.ttap", "v2.ttap", "v2-memory.ttap")]
    for first, second in zip(recordings(1), recordings(2), strict=True):
        traces += [first, first + second + MAGIC + b"R1"]
    whole = min((GOLDEN / "v1.ttap").glob("*.seg"), key=lambda path: path.stat().st_size)
    traces.append(whole.read_bytes() + MAGIC + b"L" + struct.pack("<4Q", 1, 1, 1, 1))
    for number, trace in enumerate(traces):
        for question in range(QUESTIONS):
            yield bytes([(number * QUESTIONS + question) % 256]) + trace


def replayable_recordings(scale):
    """The segment and the data of small runs. Another `scale` gives a port that is wrong."""
    import torch

    import torchtap

    torch.manual_seed(0)
    table, weight = torch.randn(8, 8), torch.nn.Parameter(torch.randn(4, 4))

    def strided_arguments():
        (table[:, 3].exp() * scale).neg().sum().item(), table.T[1:].sin().tolist()

    def slices_and_layouts():
        whole = table.tanh() if scale == 1 else table.T.contiguous()[:4].tanh()
        (whole.cos() + scale).bfloat16().relu().tolist()

    def writes_and_draws():
        x = torch.empty(2, 4).bernoulli_()
        x[:, :2].mul_(scale).numpy()[0] = 3
        torch.neg(x, out=torch.empty(0)).sort().values.to(torch.cfloat).conj().exp()

    def training_step():
        (weight * scale).sigmoid().sum().backward()
        torch.optim.SGD([weight]).step()

    def stored_results():
        table[:2].to_sparse().to_dense().to("sim").add(scale).cpu()

    for program in (
        strided_arguments,
        slices_and_layouts,
        writes_and_draws,
        training_step,
        stored_results,
    ):
        with tempfile.TemporaryDirectory() as folder:
            with torchtap.record(folder, replayable=True):
                program()
            (data,) = Path(folder).glob("*.data")
            yield MAGIC + segments_of(Path(folder))[0], MAGIC + b"D" + data.read_bytes()


def replay_seeds():
    start_sim()
    for first, second in zip(replayable_recordings(1), replayable_recordings(2), strict=True):
        for choice in range(256):
            if choice % 16 < REPLAY_QUESTIONS and choice // 16 % 5 == 0:
                # The two runs of `diff` get the files in turn.
                files = (first[0], second[0], first[1], second[1]) if choice % 16 == 0 else first
                yield bytes([choice]) + b"".join(files)


def snapshot_seeds():
    whole = (GOLDEN / "catalog-v1.snapshot").read_text()
    yield whole.encode()
    # Most of it is keys. With fewer, mutations fall on the other records.
    records = [line.split("\t") for line in whole.splitlines()[1:-1]]
    keys = [fields[1] for fields in records if fields[0] == "key"]
    kept = ("CPU", "MPS", "Meta", "SparseCPU", "AutogradCPU", "FuncTorchBatched", "AutocastCPU")
    for fields in records:
        if fields[0] == "op":
            fields[2] = "".join(c for c, key in zip(fields[2], keys, strict=True) if key in kept)
    records = [fields for fields in records if fields[0] != "key" or fields[1] in kept]
    for name in ("add", "mm", "conv", "heaviside", "batch_norm", "empty"):
        chosen = (f for f in records if f[0] in ("torch", "key") or name in "".join(f[1:3]))
        text = "".join("\t".join(fields) + "\n" for fields in chosen)
        for padding in range(10):  # The length chooses the query.
            yield f"{text}#{'#' * padding}\n".encode()


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    seeds = {"trace": trace_seeds, "replay": replay_seeds, "snapshot": snapshot_seeds}[target]
    for number, seed in enumerate(seeds()):
        Path(folder, f"seed-{number}").write_bytes(seed)
