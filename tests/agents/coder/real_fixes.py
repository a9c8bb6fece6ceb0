"""The request and the scripted model for a real project's bug. The benchmark uses them too."""

import base64

from tests.agents.coder.samples import edits, request


def fix_request(project):
    files = {
        path: it if isinstance(it, str) else {"base64": base64.b64encode(it).decode()}
        for path, it in project.files().items()
    }
    return request(project.task, "fix_bug", files=files, timeout_ms=600_000)


def fixer(project):
    """A model that can fix only a line that it was shown."""

    def reply(sent):
        if project.wrong not in sent.text:
            return {"read": [project.path]}
        return edits((project.path, project.wrong, project.right))

    return reply
