"""Carries out a plan. Each step is in the record before it is taken, and is safe to take again."""

import json

from runcap.domain.protection import provider_at
from runcap.domain.provider_apis import SUBJECT
from runcap.domain.vendors import CREDENTIAL_KINDS
from runcap.errors import Conflict, N8nUnknown, Unavailable
from runcap.n8n.workflows import outline_of
from runcap_cli.client import OperatorClient
from runcap_cli.connect import gate_keys, urls
from runcap_cli.connect.editor import N8nEditor
from runcap_cli.connect.gate_keys import GateKey
from runcap_cli.connect.plan import CredentialPlan, NodePlan, Planner
from runcap_cli.connect.record import CredentialChange, SettingKey, WorkflowChange

THROWAWAY = "runcap connect (temporary)"
# The gate notes a key's use before it looks for the provider, so this test goes no further than the gate.
_NO_PROVIDER = "only-a-test"
SETTING = "CREDENTIALS_OVERWRITE_DATA"


class Connector:
    """Makes the changes, and writes each one's result into its plan."""

    def __init__(self, api: OperatorClient, n8n: N8nEditor, planner: Planner) -> None:
        self._api, self._n8n, self._planner = api, n8n, planner
        self._record, self._config = planner.findings.record, planner.findings.config
        self._gate_url = planner.findings.stack.gate_url

    def _new_key(self, holder: str, provider: str) -> GateKey:
        return gate_keys.make(self._api, self._record, self._gate_url, holder, provider)

    def prove_that_n8n_reaches_the_gate(self) -> None:
        """With a throwaway credential, since a real one's old URL could not be put back for certain."""
        key = self._new_key("test of the gate", _NO_PROVIDER)
        fields = {"apiKey": "none", "url": f"={key.url}/{SUBJECT}/{_NO_PROVIDER}/v1"}
        try:
            failure = self._n8n.test_failure(self._n8n.add_credential(THROWAWAY, "openAiApi", fields).id)
            has_arrived = key.name in gate_keys.used(self._api)
        finally:
            self.tidy_up()
        if not has_arrived:
            raise Unavailable(
                f"n8n does not reach the gate at {self._gate_url}, so nothing was changed.\n"
                f"n8n says: {failure}\n"
                "With `runcap local`, --url is its address as n8n sees it, and --host is where it listens."
            )

    def tidy_up(self) -> None:
        """Remove the throwaway credential and the keys that nothing has, also after an interruption."""
        for credential in self._n8n.reader.credentials():
            if credential.name == THROWAWAY:
                self._n8n.remove_credential(credential.id)
        gate_keys.revoke_spare(self._api, self._record)

    def connect_credential(self, plan: CredentialPlan) -> None:
        """Give it the gate's URL, and prove that. If the proof fails it gets its provider's URL."""
        try:
            failure = self._connect_credential(plan)
        except (N8nUnknown, Conflict) as error:
            failure = str(error)
        if failure:
            plan.state, plan.reason = "failed", failure

    def _connect_credential(self, plan: CredentialPlan) -> str | None:
        n8n, record, credential = self._n8n, self._record, self._planner.credentials[plan.id]
        kind, provider = CREDENTIAL_KINDS[plan.type], self._config.all_providers[plan.provider or ""]
        if credential not in n8n.reader.credentials():
            raise Conflict("It was changed in n8n while the plan was being shown, so it was left alone.")
        earlier = record.credentials.get(plan.id)
        # Some keys may call models and not list them. Such a test fails with or without the gate.
        failed_before = kind.has_test and not earlier and n8n.test_failure(plan.id) is not None
        key = self._new_key(plan.name, provider.name)
        change = record.credentials[plan.id] = CredentialChange(
            name=plan.name,
            provider=provider.name,
            direct=urls.direct_fields(kind, provider),
            keys=[*(earlier.keys if earlier else ()), key.name],
            began_at=n8n.now(),
            was_changed_at=credential.changed_at,
        )
        record.save()
        # With the long subject, that node does not know a file's URL for its provider's own.
        subject = urls.PLAIN_SUBJECT if self._planner.has_need(plan.id, "anthropic_attachments") else SUBJECT
        changed_at = n8n.set_fields(plan.id, urls.gate_fields(kind, provider, key.url, subject)).changed_at
        failure = self._failure_of_test(plan.id, key, failed_before=failed_before) if kind.has_test else None
        if failure:
            n8n.set_fields(plan.id, change.direct)
            del record.credentials[plan.id]
            record.save()
            return f"{failure} It now has the URL of {provider.name}, {provider.direct_base_url}."
        plan.state = "connected" if self._api.add_connection(plan.id, changed_at, key.name) else "unproven"
        plan.reason = "n8n's test of it failed before the change too." if failed_before else ""
        change.keys, change.changed_at = [key.name], changed_at
        record.save()
        return None

    def _failure_of_test(self, credential: str, key: GateKey, *, failed_before: bool) -> str | None:
        try:
            failure = self._n8n.test_failure(credential)
        except N8nUnknown as error:
            return f"n8n could not test it. {error}"
        if key.name not in gate_keys.used(self._api):
            return "n8n's test of it did not come to the gate."
        return (
            f"n8n's test of it failed through the gate: {failure}." if failure and not failed_before else None
        )

    def connect_nodes(self, plans: list[NodePlan]) -> None:
        """Rewrite these nodes of one workflow, in one new version of it."""
        try:
            self._connect_nodes(plans[0].workflow_id, {plan.name for plan in plans})
        except (N8nUnknown, Conflict) as error:
            for plan in plans:
                plan.state, plan.reason = "failed", str(error)
        else:
            for plan in plans:
                plan.state = "connected"

    def _connect_nodes(self, workflow_id: str, names: set[str]) -> None:
        planned = next(each for each in self._planner.findings.outlines if each.id == workflow_id)
        workflow = self._n8n.reader.workflow(workflow_id)
        if workflow is None or outline_of(workflow) != planned:
            raise Conflict(
                "The workflow was changed in n8n while the plan was being shown, so it was left alone."
            )
        definitions = {node["name"]: node for node in workflow["nodes"]}
        change = self._record.workflows.get(workflow_id) or WorkflowChange(name=planned.name)
        keys: dict[str, GateKey] = {}
        for node in (node for node in planned.request_nodes if node.name in names):
            provider = provider_at(self._config, node)
            assert provider
            if provider.name not in keys:
                keys[provider.name] = self._new_key(planned.name, provider.name)
            gate_url = keys[provider.name].url
            definitions[node.name], undo = urls.through_gate(definitions[node.name], node, provider, gate_url)
            change.urls.append(undo)
        change.keys += [key.name for key in keys.values()]
        change.key_ids += [key.id for key in keys.values()]
        self._record.workflows[workflow_id] = change
        self._record.save()
        self._n8n.replace_nodes(workflow, list(definitions.values()))

    def setting(self) -> str:
        """n8n's setting for the credentials whose URL it hides, with a key for each provider."""
        for name in filter(None, (kind.fixed_provider for kind in CREDENTIAL_KINDS.values())):
            if name not in self._record.setting:
                key = self._new_key(f"setting for {name}", name)
                self._record.setting[name] = SettingKey(key=key.name, url=key.url)
                self._record.save()
        return setting_text(self._planner, {name: each.url for name, each in self._record.setting.items()})


def setting_text(planner: Planner, gate_urls: dict[str, str]) -> str:
    """The setting, with a placeholder for each key that has not been made."""
    providers, placeholder = planner.findings.config.all_providers, f"{planner.findings.stack.gate_url}/<key>"
    overwrites = {
        credential_type: urls.gate_fields(kind, providers[name], gate_urls.get(name, placeholder), SUBJECT)
        for credential_type, kind in CREDENTIAL_KINDS.items()
        if (name := kind.fixed_provider)
    }
    return f"{SETTING}={json.dumps(overwrites, separators=(',', ':'))}"
