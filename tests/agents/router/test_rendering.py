from par_router.rendering import render


def test_a_coder_result_shows_its_files_and_failed_checks():
    readme = "Run:\n```sh\nmake\n```\n"
    text = render(
        {
            "plan": ["Write it", "Test it"],
            "artifacts": [{"filename": "README.md", "language": "markdown", "code": readme}],
            "checks": {"mypy_clean": True, "tests_passed": False},
            "assumptions": ["ASCII only"],
        }
    )
    assert text == (
        f"- Write it\n- Test it\n\n`README.md`\n\n````markdown\n{readme}````\n\n"
        "Checks:\n- mypy: passed\n- tests: NOT PASSED\n\nAssumptions:\n- ASCII only"
    )


def test_other_results():
    assert render("plain") == render({"text": "plain"}) == render({"answer": "plain"}) == "plain"
    assert render({"größe": 1}) == '```json\n{\n  "größe": 1\n}\n```'
