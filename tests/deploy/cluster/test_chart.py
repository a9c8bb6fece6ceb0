"""The chart's rights, values and upgrades."""

import pytest

from tests.deploy.cluster.control_plane import CHART, NAMESPACE

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(
    ("verb", "resource", "namespace", "allowed"),
    [
        ("patch", "secrets", NAMESPACE, True),
        ("list", "secrets", NAMESPACE, False),
        ("get", "secrets", "default", False),
        ("delete", "persistentvolumeclaims", NAMESPACE, False),
        ("create", "pods", NAMESPACE, False),
        ("list", "namespaces", "", False),
    ],
)
def test_the_operator_s_rights_are_narrow(site, verb, resource, namespace, allowed):
    spec = {
        "user": f"system:serviceaccount:{NAMESPACE}:par-operator",
        "resourceAttributes": {"verb": verb, "resource": resource, "namespace": namespace},
    }
    review = site.cluster.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    assert review["status"]["allowed"] is allowed


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ("operatorImage=b", "Set `image`"),
        ("image=a,operatorImage=b,route.kind=gateway", "route.parentRefs"),
        ("image=a,operatorImage=b,route.kind=mesh", "ingress, gateway or none"),
    ],
)
def test_wrong_values_are_refused(site, values, said):
    assert said in site.cluster.tool("helm", "template", CHART, "--set", values, check=False).stderr


def test_an_upgrade_keeps_the_builder_s_token(site):
    before = site.secret("par-builder", "token")
    site.cluster.tool("helm", "upgrade", "par", CHART, "--reuse-values")
    assert site.secret("par-builder", "token") == before
