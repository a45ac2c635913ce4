import json

import pytest

from pipeline.entry.malformed import is_of_tenant
from tests.support.entries import make


@pytest.mark.parametrize("corrupt", [lambda text: text[:-5], json.dumps], ids=["cut", "quoted"])
@pytest.mark.parametrize(
    ("tenant", "data", "is_own"),
    [
        ("acme", None, True),
        ("acme", {"tenant_id": ""}, True),
        ("other", None, False),
        ("other", {"tenant_id": "acme"}, False),
        ("東京", {"tenant_id": "acme"}, False),
    ],
)
def test_an_unreadable_body_is_a_tenants_only_if_it_names_no_other(corrupt, tenant, data, is_own):
    body = corrupt(json.dumps(make(1, tenant=tenant, data=data))).encode()
    assert is_of_tenant(body, "acme") is is_own
