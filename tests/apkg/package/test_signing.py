import pytest

from apkg_tools.errors import PackageError
from apkg_tools.layout import SIGNATURE_FILE
from apkg_tools.package.archive import unpack
from apkg_tools.package.build import build_package
from apkg_tools.package.signing import fingerprint, generate_keys, load_public_key, verify_signature


@pytest.fixture
def signed(folder_of, tmp_path):
    """A signed package, unpacked, and its signer's public key."""
    folder = folder_of(files={"data/a.txt": "a", "tool": ""})
    (folder / "link").symlink_to("main.py")
    (folder / "tool").chmod(0o755)
    private, public = generate_keys(tmp_path / "me")
    unpack(build_package(folder, tmp_path, private.rename(folder / "key.pem")), tmp_path / "out")
    return tmp_path / "out", load_public_key(public)


def test_only_a_trusted_key_passes(signed, tmp_path):
    folder, key = signed
    stranger = load_public_key(generate_keys(tmp_path / "other")[1])
    assert verify_signature(folder, [stranger, key]) == fingerprint(key) != fingerprint(stranger)
    for keys in ([stranger], []):
        with pytest.raises(PackageError, match="not a trusted key"):
            verify_signature(folder, keys)


def test_the_key_that_signs_is_not_packed(signed):
    assert not (signed[0] / "key.pem").exists()


def _retarget(folder):
    (folder / "link").unlink()
    (folder / "link").symlink_to("tool")


CHANGES = {
    "content": (lambda folder: (folder / "data/a.txt").write_text("b"), "altered"),
    "added file": (lambda folder: (folder / ".env").touch(), "altered"),
    "added folder": (lambda folder: (folder / "src").mkdir(), "altered"),
    "removed": (lambda folder: (folder / "tool").unlink(), "altered"),
    "renamed": (lambda folder: (folder / "tool").rename(folder / "tool2"), "altered"),
    "exec bit": (lambda folder: (folder / "main.py").chmod(0o755), "altered"),
    "link target": (_retarget, "altered"),
    "unsigned": (lambda folder: (folder / SIGNATURE_FILE).unlink(), "not signed"),
    "garbled": (lambda folder: (folder / SIGNATURE_FILE).write_text("[1]"), "damaged"),
    "newer": (lambda folder: (folder / SIGNATURE_FILE).write_text('{"format": 2}'), "Upgrade"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_any_change_is_noticed(signed, case):
    (folder, key), (change, cause) = signed, CHANGES[case]
    change(folder)
    with pytest.raises(PackageError, match=cause):
        verify_signature(folder, [key])


def test_keys_are_private_and_never_overwritten(tmp_path):
    private, public = generate_keys(tmp_path / "me")
    assert private.stat().st_mode & 0o777 == 0o600
    for path in (private, public):
        before = path.read_bytes()
        with pytest.raises(PackageError, match="exists already"):
            generate_keys(tmp_path / "me")
        assert path.read_bytes() == before
        path.unlink()


def test_the_wrong_half_of_a_key(folder_of, tmp_path):
    private, public = generate_keys(tmp_path / "me")
    with pytest.raises(PackageError, match=r"Give the \.pub file"):
        load_public_key(private)
    with pytest.raises(PackageError, match=r"Give the \.key file"):
        build_package(folder_of(), tmp_path, public)
