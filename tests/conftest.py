import itertools
import os
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import trustme
from hypothesis import settings

from support.browsers import BROWSERS, launch_browser
from support.commands import require_programs
from support.inputs import UBIQUITIN, read_chain
from support.paths import DATA
from support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Behind a slow mirror this may be set to years, which overflows in the hub's client whenever it connects anew.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))


@pytest.fixture(scope="session")
def methylase():
    return read_chain(DATA / "3mht.pdb.gz")


@pytest.fixture
def serve(tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda *arguments, **settings: stack.enter_context(
            Server(tmp_path / f"server-{next(numbers)}.log", *arguments, **settings)
        )


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """All three services on one port."""
    with Server(tmp_path_factory.mktemp("server") / "log", "structdomain", "seqdomain", "features") as server:
        yield server


@pytest.fixture(scope="session")
def web_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("web") / "log", "web") as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Laid out as a Kubernetes TLS Secret is."""
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    leaf = authority.issue_cert("localhost", "127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.crt")
    leaf.cert_chain_pems[0].write_to_path(directory / "tls.crt")
    leaf.private_key_pem.write_to_path(directory / "tls.key")
    return SimpleNamespace(
        directory=directory, ca=directory / "ca.crt", cert=directory / "tls.crt", key=directory / "tls.key"
    )


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    """Real BLAST and HH-suite databases of mutants of ubiquitin, in a directory whose name has a space."""
    if (missing := require_programs("psiblast", "hhblits")).args[0]:
        pytest.skip(missing.kwargs["reason"])
    build_directory, rng = tmp_path_factory.mktemp("databases"), np.random.default_rng(0)
    mutants = [
        "".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY")) if rng.random() < 0.25 else letter for letter in UBIQUITIN)
        for _ in range(20)
    ]
    (build_directory / "all.fasta").write_text(
        "".join(f">m{index}\n{mutant}\n" for index, mutant in enumerate(mutants))
    )
    cstranslate = shutil.which("cstranslate") or "/usr/libexec/hhsuite/cstranslate-plain"
    for command in (
        "makeblastdb -in all.fasta -dbtype prot -out blast",
        "ffindex_from_fasta -s hh_a3m.ffdata hh_a3m.ffindex all.fasta",
        "ffindex_apply hh_a3m.ffdata hh_a3m.ffindex -d hh_hhm.ffdata -i hh_hhm.ffindex "
        "-- hhmake -i stdin -o stdout -v 0",
        f"{cstranslate} -f -x 0.3 -c 4 -I a3m -i hh_a3m -o hh_cs219",
    ):
        subprocess.run(
            command.split(),
            cwd=build_directory,
            check=True,
            capture_output=True,
            env=os.environ | {"BLAST_USAGE_REPORT": "false"},
        )
    directory = build_directory.rename(build_directory.with_name("data bases"))
    return SimpleNamespace(blast=directory / "blast", hhblits=directory / "hh")


@pytest.fixture
def isolated_cache(tmp_path, monkeypatch):
    """An empty search cache, which still has the converted ESM-2."""
    from foldcut.inference.cache import get_cache_directory

    (get_cache_directory() / "esm").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "esm").symlink_to(get_cache_directory() / "esm")
    monkeypatch.setenv("FOLDCUT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hanging_psiblast(tmp_path, monkeypatch):
    """A search that never ends, which no tiny database can give. Like Debian's hhblits, it runs under a script."""
    program = tmp_path / "bin" / "psiblast"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\nsleep 617\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=[pytest.param(name, marks=require_programs(name)) for name in BROWSERS])
def browser(request, downloads):
    with launch_browser(request.param, downloads) as browser:
        yield browser
