"""What Google Cloud requires of the Terraform configuration, checked on its text."""

import re
from pathlib import Path

import pytest

TERRAFORM_DIRECTORY = Path(__file__).parents[2] / "deploy/terraform"
SOURCE = re.sub(r"#.*", "", "".join(map(Path.read_text, sorted(TERRAFORM_DIRECTORY.glob("*.tf")))))
RESOURCES = {
    f"{resource_type}.{name}": body
    for resource_type, name, body in re.findall(r'(?ms)^resource "(\w+)" "(\w+)" {(.*?)^}', SOURCE)
}


def find_resource(resource_type, text):
    addresses = [
        address
        for address, body in RESOURCES.items()
        if address.startswith(f"{resource_type}.") and text in body
    ]
    assert len(addresses) == 1, f"Expected one {resource_type} with {text}, not {addresses}."
    return addresses[0]


def find_dependencies(address):
    """The resources that Terraform creates before this one."""
    direct = RESOURCES.keys() & set(re.findall(r"\w+\.\w+", RESOURCES[address]))
    return direct.union(*map(find_dependencies, direct))


# A service agent that is created on request gets no role by itself, and cannot be granted one
# before it exists: https://cloud.google.com/iam/docs/create-service-agents
@pytest.mark.parametrize(
    ("service", "role", "member"),
    [
        ("aiplatform", "aiplatform.serviceAgent", "identity.vertex.email"),
        ("aiplatform", "aiplatform.customCodeServiceAgent", "@gcp-sa-aiplatform-cc.iam."),
        ("eventarc", "eventarc.serviceAgent", "identity.eventarc[0].email"),
    ],
)
def test_service_agent_is_created_and_then_granted_its_role(service, role, member):
    identity = find_resource("google_project_service_identity", f'"{service}"')
    grant = find_resource("google_project_iam_member", f'"roles/{role}"')
    assert member in RESOURCES[grant]
    assert identity in find_dependencies(grant)


def test_function_is_created_after_the_eventarc_grant_has_propagated():
    function = find_resource("google_cloudfunctions2_function", "event_trigger")
    delay = find_resource("time_sleep", "create_duration")
    grant = find_resource("google_project_iam_member", '"roles/eventarc.serviceAgent"')
    assert delay in find_dependencies(function)
    assert grant in find_dependencies(delay)


def test_uploader_can_create_and_list_logs_as_gsutil_requires_but_not_read_them():
    list_role = find_resource("google_project_iam_custom_role", '= ["storage.objects.list"]')
    assert "count" not in RESOURCES[list_role]  # it must exist without the function too
    lines = [line.strip() for line in SOURCE.splitlines() if "uploader" in line]
    _, create_grant, list_grant = lines  # the first line defines the account
    assert create_grant.startswith("objectCreator")
    assert f"{list_role}.name" in list_grant and '"logs"' in list_grant


def test_every_provider_has_a_version_constraint():
    for provider in {address.partition("_")[0] for address in RESOURCES}:
        assert re.search(rf'source = "hashicorp/{provider}", version = "~> ', SOURCE)
