"""Loading by name, against a server on loopback."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

import tkgrl
from tkgrl.data import loading
from tkgrl.data.catalog import Benchmark, benchmarks

FILES = {
    "train.txt": b"0\t0\t1\t0\n1\t0\t2\t24\n",
    "valid.txt": b"0\t0\t2\t48\n",
    "test.txt": b"2\t0\t1\t72\n",
}
CHECKSUMS = {name: f"sha256:{hashlib.sha256(content).hexdigest()}" for name, content in FILES.items()}
CHECKSUMS["test.txt"] = "git:7e47941670bfb1fe053f44a044239401e7d55810"  # From `git hash-object`.


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves the benchmark `tiny`, which is the only one in the catalog."""
    folder, asked = tmp_path / "site", []
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        tiny = Benchmark("tiny", url, CHECKSUMS, [2, 1, 1], origin="2020-01-01", unit="day")
        monkeypatch.setattr(loading, "benchmarks", lambda: {"tiny": tiny})
        monkeypatch.setenv("TKGRL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TKGRL_DATA", raising=False)
        yield SimpleNamespace(folder=folder, asked=asked, cache=tmp_path / "cache/tiny", server=server)
        server.shutdown()


def test_files_are_fetched_once_and_again_only_if_damaged(site):
    first = tkgrl.load_dataset("tiny")
    assert (first.name, first.timeline.label(3), len(site.asked)) == ("tiny", "2020-01-04", 3)
    (site.cache / "valid.txt").write_text("0\t0\t1\t48\n")
    assert tkgrl.load_dataset("tiny").fingerprint == first.fingerprint
    assert site.asked[3:] == ["/valid.txt"]


@pytest.mark.parametrize("name", ["train.txt", "test.txt"])
def test_a_wrong_file_is_not_kept(name, site, refused):
    (site.folder / name).write_bytes(FILES[name][:-2])
    assert "wrong checksum" in refused("describe", "tiny")
    assert {path.name for path in site.cache.iterdir()} <= set(FILES) - {name}


def test_a_missing_file_and_a_dead_server(site, refused):
    (site.folder / "valid.txt").unlink()
    assert "valid.txt of tiny (HTTP 404)" in refused("describe", "tiny")
    site.server.shutdown()
    site.server.server_close()
    assert "(no connection)" in refused("describe", "tiny")


def test_a_local_copy_is_used_and_checked(site, tmp_path, monkeypatch, refused):
    copy = shutil.copytree(site.folder, tmp_path / "data/tiny")
    monkeypatch.setenv("TKGRL_DATA", str(copy.parent))
    assert len(tkgrl.load_dataset("tiny").train) == 2
    assert not site.asked
    assert {path.name for path in copy.iterdir()} == set(FILES)
    (copy / "train.txt").write_text("0\t0\t1\t0\n")
    assert "truncated" in refused("describe", "tiny")


def test_every_catalog_entry_is_pinned_and_hashed():
    for benchmark in benchmarks().values():
        assert any(len(part) == 40 for part in benchmark.url.split("/")), benchmark.name
        assert {"train.txt", "test.txt"} <= set(benchmark.files)
        assert {"valid.txt", "dev.txt"} & set(benchmark.files)
        assert {len(checksum) for checksum in benchmark.files.values()} <= {
            len("sha256:") + 64,
            len("git:") + 40,
        }
