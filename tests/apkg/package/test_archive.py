import gzip
import io
import os
import random
import stat
import subprocess
import tarfile
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.package.archive import unpack
from apkg_tools.package.contents import ArchiveLimits

FILES = {"agent.yaml": b"name: a\n", "src/café.py": b"x = 1\n"}


def entry(name, kind=tarfile.REGTYPE, target="", mode=0o644, size=0):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, target, mode, size
    return info


def link(name, target):
    return entry(name, tarfile.SYMTYPE, target)


def tar_of(*entries, files=FILES, prefix=""):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            archive.addfile(entry(prefix + name, size=len(content)), io.BytesIO(content))
        for info in entries:
            archive.addfile(info, io.BytesIO(bytes(info.size)))
    return data.getvalue()


def zip_of(files, modes=None, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (modes or {}).get(name, 0o644) << 16
            archive.writestr(info, content, method)
    return data.getvalue()


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def unpacked(tmp_path_factory):
    def run(data, **limits):
        scratch = tmp_path_factory.mktemp("unpack")
        (scratch / "p.apkg").write_bytes(data)
        try:
            unpack(scratch / "p.apkg", scratch / "out", ArchiveLimits(**limits))
        except PackageError:
            assert os.listdir(scratch) == ["p.apkg"]
            raise
        return scratch / "out"

    return run


LITTER = {"._top": b"x", "top/._agent.yaml": b"x", "__MACOSX/top/._a": b"x", ".DS_Store": b"x"}
IN_TOP = {f"top/{name}": content for name, content in FILES.items()}
LAYOUTS = {
    "flat": gzip.compress(tar_of()),
    "dot": gzip.compress(tar_of(entry(".", tarfile.DIRTYPE), prefix="./")),
    "top folder": gzip.compress(tar_of(entry("top", tarfile.DIRTYPE), prefix="top/")),
    "deeper": gzip.compress(tar_of(prefix="./some/top/")),
    "macOS tar": gzip.compress(tar_of(files=LITTER | IN_TOP)),
    "plain tar": tar_of(),
    "flat zip": zip_of(FILES),
    "macOS zip": zip_of({"top/": b""} | IN_TOP | LITTER),
    "Windows zip": zip_of({name.replace("/", "\\"): data for name, data in IN_TOP.items()}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(unpacked, layout):
    assert files_in(unpacked(LAYOUTS[layout])) == FILES


def test_the_tar_command_with_hard_links_and_a_file_named_twice(unpacked, folder_of):
    folder = folder_of()
    os.link(folder / "main.py", folder / "twin.py")
    data = subprocess.check_output(["tar", "-czf", "-", "-C", folder, ".", "./agent.yaml"])
    assert files_in(unpacked(data)) == files_in(folder)


def test_links_inside_are_kept_and_special_bits_dropped(unpacked):
    out = unpacked(
        tar_of(
            link("lib", "src"),
            link("src/up", "../lib/../agent.yaml"),
            entry("tool", mode=0o6777),
            entry("closed", tarfile.DIRTYPE, mode=0o1000),
        )
    )
    assert (out / "src/up").read_bytes() == FILES["agent.yaml"] and (out / "lib").is_symlink()
    modes = [stat.S_IMODE((out / name).stat().st_mode) for name in ("tool", "closed", "agent.yaml")]
    assert modes == [0o755, 0o755, 0o644]


WHOLE = gzip.compress(tar_of())
REFUSED = {
    "parent": (tar_of(entry("../x")), "leaves the package"),
    "inner parent": (tar_of(entry("a/../../x")), "leaves the package"),
    "absolute": (tar_of(entry("/x")), "absolute path"),
    "link up": (tar_of(link("x", "../p.apkg")), "leaves the package"),
    "link out of top": (tar_of(link("top/x", "../top"), prefix="top/"), "leaves the package"),
    "absolute link": (tar_of(link("x", "/x")), "leaves the package"),
    "chain": (tar_of(link("x", "src/up/.."), link("src/up", "..")), "leaves the package"),
    "loop": (tar_of(link("x", "y"), link("y", "x")), "loop"),
    "through a link": (tar_of(link("x", "src"), entry("x/y")), "both a link and a folder"),
    "hard link": (tar_of(entry("x", tarfile.LNKTYPE, "../p.apkg")), "hard link"),
    "device": (tar_of(entry("x", tarfile.CHRTYPE)), "device"),
    "pipe": (tar_of(entry("x", tarfile.FIFOTYPE)), "pipe"),
    "twice": (tar_of(entry("agent.yaml")), "appears twice"),
    "long name": (tar_of(entry("x" * 300)), "too long"),
    "no manifest": (tar_of(files={"agent.yml": b""}), "exactly agent.yaml"),
    "two agents": (tar_of(entry("b/agent.yaml"), prefix="a/"), "one agent's folder"),
    "cut gzip": (WHOLE[: len(WHOLE) // 2], "cut off"),
    "cut gzip trailer": (WHOLE[:-4], "cut off"),
    "bad CRC": (WHOLE[:-8] + bytes(4) + WHOLE[-4:], "damaged"),
    "tar cut between files": (tar_of()[:1024], "cut off"),
    "cut zip": (zip_of(FILES)[:-30], "cut off"),
    "bad zip content": (zip_of(FILES, method=0).replace(b"x = 1", b"x = 2"), "damaged"),
    "zip parent": (zip_of(FILES | {"..\\x": b""}), "leaves the package"),
    "zip drive": (zip_of(FILES | {"C:\\x": b""}), "absolute path"),
    "zip link": (zip_of(FILES | {"x": b".."}, {"x": stat.S_IFLNK}), "leaves the package"),
    "zip method": (zip_of(FILES, method=zipfile.ZIP_BZIP2), "unusual way"),
    "empty": (b"", "is empty"),
    "web page": (b"<html>", "neither a gzip tarball"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_the_cause_and_nothing_left(unpacked, case):
    data, cause = REFUSED[case]
    with pytest.raises(PackageError, match=cause):
        unpacked(data)


@pytest.mark.parametrize("layout", ["top folder", "macOS zip"])
@pytest.mark.parametrize("limit", [{"packed": 99}, {"unpacked": 13}, {"files": 1}, {"manifest": 7}])
def test_limits(unpacked, layout, limit):
    with pytest.raises(PackageTooLarge, match="limit"):
        unpacked(LAYOUTS[layout], **limit)


def test_a_package_exactly_at_the_limits(unpacked):
    assert files_in(unpacked(WHOLE, packed=len(WHOLE), unpacked=14, files=2, manifest=8)) == FILES


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_bomb_is_refused_by_its_header_alone(unpacked, kind):
    with pytest.raises(PackageTooLarge):
        unpacked(gzip.compress(entry("x", kind, size=2**32).tobuf(tarfile.GNU_FORMAT)))


def test_hard_links_count_towards_the_size(unpacked):
    copies = [entry(f"copy{n}", tarfile.LNKTYPE, "big") for n in range(10)]
    with pytest.raises(PackageTooLarge):
        unpacked(tar_of(entry("big", size=1000), *copies), unpacked=5000)


def test_an_existing_destination_is_left_alone(folder_of, tmp_path):
    folder = folder_of()
    (tmp_path / "p").write_bytes(WHOLE)
    with pytest.raises(FileExistsError):
        unpack(tmp_path / "p", folder)
    assert (folder / "main.py").exists()


@pytest.mark.parametrize("layout", ["top folder", "plain tar", "macOS zip"])
def test_a_changed_byte_unpacks_or_is_a_package_error(unpacked, layout):
    chance, refused = random.Random(1), 0
    for _ in range(100):
        data = bytearray(LAYOUTS[layout])
        data[chance.randrange(min(len(data), 3000))] = chance.randrange(256)
        try:
            assert (unpacked(bytes(data)) / "agent.yaml").exists()
        except PackageError:
            refused += 1
    assert refused > 10


_targets = st.lists(st.sampled_from(["..", ".", "src", "a", "b"]), min_size=1, max_size=4)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(["a", "b", "src/a", "src/b"]), _targets.map("/".join)))
def test_no_accepted_link_resolves_outside(unpacked, links):
    try:
        out = unpacked(tar_of(*(link(name, target) for name, target in links.items())))
    except PackageError:
        return
    assert all((out / name).resolve().is_relative_to(out.resolve()) for name in links)
