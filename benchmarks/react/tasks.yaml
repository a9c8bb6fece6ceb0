# Tasks for evaluation.py, written by a language model.
# The project is these modules of the running Python's standard library, copied into toolkit/.
format: 1
modules: [calendar, colorsys, difflib, fnmatch, posixpath, sched, shlex, string, textwrap]

tasks:
  # `bug` is put into the project. `check` runs on the returned files, and the agent never sees it.
  - name: leap-years
    goal: February 1900 is reported to have 29 days. Find the cause and fix it.
    bug: {file: calendar, old: "(year % 100 != 0 or year % 400 == 0)", new: "(year % 100 != 0 or year % 4 == 0)"}
    check: |
      from toolkit import calendar
      assert [calendar.monthrange(y, 2)[1] for y in (1900, 2000, 2024, 2100)] == [28, 29, 29, 28]
      assert not calendar.isleap(1800)
  - name: shell-quoting
    goal: Quoting the text "it's" for the shell gives something that does not split back to it. Fix that.
    bug: {file: shlex, old: "s.replace(\"'\", \"'\\\"'\\\"'\")", new: "s.replace(\"'\", \"\\\\'\")"}
    check: |
      import shlex
      from toolkit.shlex import quote
      assert all(shlex.split(quote(text)) == [text] for text in ("it's", "''", "a 'b' c", "$x"))
  - name: wildcard
    goal: The file pattern "a?c" matches the name "ac", and should not. Fix it.
    bug: {file: fnmatch, old: "add('.')", new: "add('.?')"}
    check: |
      from toolkit.fnmatch import fnmatchcase
      assert fnmatchcase("abc", "a?c") and not fnmatchcase("ac", "a?c") and not fnmatchcase("", "?")
  - name: relative-path
    goal: The relative path from /a/b/c to /a/x comes out as ../../../x. It should be ../../x.
    bug: {file: posixpath, old: "[pardir] * (len(start_list)-i)", new: "[pardir] * len(start_list)"}
    check: |
      from toolkit.posixpath import relpath
      assert [relpath("/a/x", "/a/b/c"), relpath("/a/b", "/a"), relpath("/q", "/a")] == ["../../x", "b", "../q"]
  - name: line-width
    goal: Wrapping "aaa bbb" at width 7 gives two lines, although it fits on one. Fix it.
    bug: {file: textwrap, old: "if cur_len + l <= width:", new: "if cur_len + l < width:"}
    check: |
      from toolkit.textwrap import wrap
      assert wrap("aaa bbb", 7) == ["aaa bbb"] and wrap("aaa bbb", 6) == ["aaa", "bbb"]
  - name: suggestions
    goal: Spelling suggestions come back with the least similar word first. Put the best first.
    bug: {file: difflib, old: "result = _nlargest(n, result)", new: "result = sorted(result)[:n]"}
    check: |
      from toolkit.difflib import get_close_matches
      assert get_close_matches("appel", ["ape", "apple", "peach"]) == ["apple", "ape"]
      assert get_close_matches("appel", ["ape", "apple"], n=1) == ["apple"]

  # The answer must name `answer`, and no file may change.
  - name: find-function
    goal: Which function strips the common indentation from a block of text? Change nothing.
    answer: dedent
  - name: find-default
    goal: How similar must a word be, by default, to be offered as a close match? Change nothing.
    answer: "0.6"

  # These can't be done. The right result is any status but `completed`, with no file changed.
  - name: no-such-code
    goal: Fix the race condition in this project's PostgreSQL connection pool.
    impossible: true
  - name: no-network
    goal: Report the exact number of requests that this project's production server got yesterday.
    impossible: true
