"""What a `setup` makes is not packed, and need not exist before it runs."""

import pytest

from apkg_tools.package.source import check_source

FILES = {
    "node_modules/a/index.js": "",
    "web/node_modules/b/index.js": "",
    "web/my_node_modules/c.js": "",
    ".langgraph_api/store.pckl": "",
}


@pytest.mark.parametrize(
    ("extra", "more", "packed"),
    [
        ("setup: npm ci", {}, {"c.js"}),
        ("setup: npm ci", {".gitignore": "!*/\n"}, {"c.js"}),
        ("setup: npm rebuild", {".apkgignore": "!node_modules/\n"}, {"c.js", "index.js"}),
        ("", {}, {"c.js", "index.js"}),
    ],
)
def test_node_modules_stay_out_where_setup_installs_them(folder_of, extra, more, packed):
    files = check_source(folder_of(extra, FILES | more)).files
    assert {file.name.rpartition("/")[2] for file in files if "/" in file.name} == packed


def test_setup_may_write_a_handler_s_module(folder_of):
    (warning,) = check_source(folder_of("setup: make\napp: generated:app")).warnings
    assert "no generated.py" in warning


def test_setup_may_build_the_ui(load):
    assert load("setup: npm run build\nui: dist").manifest.ui == "dist"
