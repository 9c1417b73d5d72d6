"""Memory maps, Dask and the GPU, each beside its baseline in the same run.

memmap  the time and peak memory of a compact fit on 10,000,000 x 8 rows on disk
dask    one evaluation on two workers and on two threads, and the bytes that it moves
gpu     one VFE evaluation beside GPyTorch's, a default fit beside NumPy's, and 10,000,000 rows
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
from datasets import synthetic
from gradient import measure_peer
from harness import Record, command_line, isolated, timed
from libraries import Case, disagreement, fit_ours
from report import report
from scoring import scores

from sparse_gp_sklearn import SparseGPRegressor

COLUMNS = 8
#: Rows that are generated at a time, and rows in a Dask partition.
PIECE = 125_000


def fit_and_score(model: SparseGPRegressor, X, y, n_queries: int = 10_000) -> Record:
    X_test, y_test = synthetic(n_queries, COLUMNS, seed=10**6)
    _, fit_seconds = timed(lambda: model.fit(X, y))
    (mean, std), predict_seconds = timed(lambda: model.predict(X_test, return_std=True))
    return {**scores(y_test, mean, std, 1.0), "fit": fit_seconds, "predict": predict_seconds}


def fit_mapped(folder: str, n_inducing: int) -> Record:
    X = np.memmap(Path(folder, "X"), mode="r", dtype=float).reshape(-1, COLUMNS)
    y = np.memmap(Path(folder, "y"), mode="r", dtype=float)
    model = SparseGPRegressor(prediction="inducing", n_inducing=n_inducing, random_state=0)
    # The peak that Linux records includes whichever pages of the file happen to be resident.
    kilobytes = 0
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(fit_and_score, model, X, y)
        while wait([job], timeout=0.01).not_done:
            status = Path("/proc/self/status").read_text()
            kilobytes = max(kilobytes, int(status.split("RssAnon:")[1].split()[0]))
    return {"M": model.n_inducing_, **job.result(), "beyond_files_mb": kilobytes / 1024}


def memmap(args: argparse.Namespace) -> Iterator[Record]:
    n = int(10_000_000 * args.size)
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "X").open("wb") as X_file, Path(folder, "y").open("wb") as y_file:
            for start in range(0, n, PIECE):
                X, y = synthetic(min(PIECE, n - start), COLUMNS, seed=start)
                X.tofile(X_file)
                y.tofile(y_file)
        yield {"engine": "memmap", "rows": n, **isolated(fit_mapped, folder, args.inducing)}


def seconds(repeats: int, call: Callable[[], object]) -> Record:
    return {"seconds": timed(call, repeats)[1]}


def evaluation(case: Case, model: str, measure: Callable[..., Record], **settings) -> Record:
    """``measure`` applied to one evaluation of the objective and its gradient, Z included."""
    record = {}

    def optimizer(f, x0, bounds):
        loss, gradient = f(x0)  # which also warms up
        record["check"] = [loss, float(np.linalg.norm(gradient[-case.Z.size :]))]
        record.update(measure(lambda: f(x0)))
        return x0, loss

    fit_ours(case, model, optimizer=optimizer, optimize_inducing=True, **settings)
    return record


def dask(args: argparse.Namespace) -> Iterator[Record]:
    import dask.array as da
    import psutil
    from distributed import Client, LocalCluster

    rows = int(PIECE * args.size)
    case = Case.of_size(1, 256, COLUMNS)

    def piece(block_id):
        return np.column_stack(synthetic(rows, COLUMNS, seed=2 + block_id[0]))

    def on(table) -> Case:
        return case._replace(X=table[:, :-1], y=table[:, -1])

    def seconds_and_traffic(call) -> Record:
        def counters():
            logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
            between = sum(transfer["total"] for log in logs for transfer in log)
            loopback = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            return np.array([between, loopback]) / 2**20 / args.repeats

        before, record = counters(), seconds(args.repeats, call)
        between, everything = (counters() - before).tolist()
        return {**record, "between_workers_mb": between, "all_traffic_mb": everything}

    table = da.map_blocks(piece, chunks=((rows,) * 16, (COLUMNS + 1,)), meta=np.empty((0, 0)))
    threads = evaluation(on(table.compute()), "pep", partial(seconds, args.repeats), n_jobs=2)
    check = threads.pop("check")
    yield {"engine": "threads", "rows": len(table), "rows_mb": table.nbytes / 2**20, **threads}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        workers = evaluation(on(table), "pep", seconds_and_traffic)
    workers["disagreement"] = disagreement(check, workers.pop("check"), "Dask")
    yield {"engine": "dask", **workers, "ratio": workers["seconds"] / threads["seconds"]}


def our_vfe(size: list[int], device: str, repeats: int) -> Record:
    return evaluation(Case.of_size(*size), "vfe", partial(seconds, repeats), device=device)


def gpytorch_vfe(size: list[int], device: str) -> Record:
    import torch

    torch.set_default_device(device)
    return measure_peer("gpytorch", "vfe", size, 0.0)


def default_fit(n: int, device: str | None) -> Record:
    model = SparseGPRegressor(device=device, random_state=0)
    model.fit(*synthetic(200, COLUMNS))  # starts the device before the clock
    return fit_and_score(model, *synthetic(n, COLUMNS), n_queries=min(n, 10_000))


def gpu(args: argparse.Namespace) -> Iterator[Record]:
    n, device = int(1_000_000 * args.size), args.device
    size = [n, 512, COLUMNS]
    ours, peer = isolated(our_vfe, size, device, args.repeats), isolated(gpytorch_vfe, size, device)
    peer["disagreement"] = disagreement(ours.pop("check"), peer.pop("check"), "gpytorch")
    yield {"engine": device, "vfe": "ours", "rows": n, **ours}
    ratio = peer["seconds"] / ours["seconds"]
    yield {"engine": device, "vfe": "gpytorch", "rows": n, **peer, "ratio": ratio}
    for rows, where in ((n, None), (n, device), (10 * n, device)):
        yield {"engine": where or "numpy", "rows": rows, **isolated(default_fit, rows, where)}


def main() -> None:
    parts = {"memmap": memmap, "gpu": gpu, "dask": dask}
    parser = command_line(__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies every number of rows")
    parser.add_argument("--repeats", type=int, default=3, help="timings to take the median of")
    parser.add_argument("--inducing", type=int, default=256, help="M in the memmap part")
    parser.add_argument("--device", default="cuda", help="'cpu' tries the gpu part with no GPU")
    args = parser.parse_args()
    if args.tiny:
        args.size, args.repeats, args.inducing = 0.001, 1, 8
    # Dask goes last, since it leaves thread limits in the environment of later processes.
    for part in filter(args.parts.__contains__, parts):
        report(f"Engine: {part}", parts[part](args))


if __name__ == "__main__":
    main()
