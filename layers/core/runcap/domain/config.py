"""The configuration: `runcap.yaml`, once read."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from runcap.domain.money import DOLLAR
from runcap.domain.provider_apis import APIS, BUILT_IN_PROVIDERS, Provider
from runcap.domain.units import DAY, MINUTE, SECOND, Duration, Money


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return AfterValidator(check)


def _spelt(meanings: dict[str, str]) -> BeforeValidator:
    """Take a word in any case, or a plain synonym of it. Anything else is left for the error to quote."""

    def read(value: object) -> object:
        word = str(value).strip().lower()
        return word if word in meanings.values() else meanings.get(word, value)

    return BeforeValidator(read)


def _none_as_null(value: object) -> object:
    return None if str(value).strip().lower() in ("none", "null") else value


def _id_from_address(value: object) -> object:
    address = re.match(rf"\s*https?://\S*?/workflow/({WORKFLOW_ID})(?:[/?#]|\s*$)", str(value))
    return address[1] if address else value


def _path_from_expression(value: object) -> object:
    """n8n's editor gives a field as `{{ $json.body.user }}`."""
    expression = re.fullmatch(r"\s*=?(?:\{\{)?\s*\$json\.(\S+?)\s*(?:\}\})?\s*", str(value))
    return expression[1] if expression else value


def _known_zone(name: str) -> str:
    import zoneinfo  # not at the top: /logs loads this module

    with suppress(KeyError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name).key
    # Listing every zone takes a while, so it is kept for a name that is not spelt exactly.
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    try:
        return zones[name.strip().lower().replace(" ", "_")]
    except KeyError:
        raise ValueError(f"{name!r} is not a time zone, such as UTC or Europe/Berlin") from None


def _known_api(name: str) -> str:
    if name.lower() not in APIS:
        raise ValueError(f"{name!r} is not one of {', '.join(APIS)}")
    return name.lower()


def _a_day_or_more(span: int) -> int:
    if span < DAY:
        raise ValueError("must be at least a day, such as 30d")
    return span


WORKFLOW_ID = r"[A-Za-z0-9_-]{1,64}"
PROVIDER_NAME = r"[a-z0-9_-]{1,40}"
WorkflowId = Annotated[
    str,
    BeforeValidator(_id_from_address),
    _like(WORKFLOW_ID, "an n8n workflow id (the last part of its address in n8n)"),
]
Mode = Annotated[Literal["enforce", "observe"], _spelt({"enforced": "enforce", "observed": "observe"})]
Period = Annotated[
    Literal["hour", "day", "week", "month"],
    _spelt({"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}),
]
_NoneIsNoLimit = BeforeValidator(_none_as_null)
Client = Annotated[str, _like(r"[^\x00-\x1f]{1,100}", "a name of 1 to 100 characters")]
_WebhookPath = Annotated[str, _like(r"/?[\w-][\w./-]*", "a webhook's path, such as lead-research")]
_ProviderName = Annotated[str, _like(PROVIDER_NAME, "a name of lower-case letters, digits, - and _")]
_FieldPath = Annotated[
    str,
    BeforeValidator(_path_from_expression),
    _like(r"(?=.{1,100}$)[\w-]+(\.[\w-]+)*", "a field with dots, such as sessionId or message.from.id"),
]
_SizeField = Annotated[
    str, _like(r"(request|reply)(\.[^.]+)+", "a field, such as request.text or reply.usage.credits")
]
_Url = Annotated[str, _like(r"https?://[^\s?#@/]+(/[^\s?#]*)?", "a base URL, such as https://api.x.ai")]


class Section(BaseModel):
    """The base of every part of the file."""

    # An unknown key is refused, so that a misspelt limit cannot pass for no limit.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Agent(Section):
    """What a launch tells one Circus Agent."""

    provider: str
    model: str
    prompt: str = ""
    temperature: float = Field(1, ge=0, le=2)
    max_tokens: int = Field(1024, gt=0)


class Entry(Section):
    """A workflow's settings. A field that it leaves out comes from `defaults`."""

    max_cost: Annotated[Money | None, _NoneIsNoLimit] = None
    max_time: Annotated[Duration | None, _NoneIsNoLimit] = None
    mode: Mode = "enforce"
    client: Client | None = None
    webhook: _WebhookPath | None = None
    concurrency: Annotated[Annotated[int, Field(ge=1, le=1000)] | None, _NoneIsNoLimit] = None
    agents: dict[str, Agent] = {}
    gate_agents: bool = True
    keep_payloads: bool = False
    grace: Duration = 30 * SECOND
    settle: Duration = 5 * SECOND
    long_settle: Duration = 5 * MINUTE


class ModelRate(Section):
    """Dollars per million tokens."""

    input: Money
    output: Money
    cached: Money | None = None
    cache_write: Money | None = None


class ServiceRate(Section):
    """The price of a paid service: by size, by the call, or both."""

    price: Money | None = None
    per: int = Field(1, gt=0)
    per_call: Money | None = None
    size: _SizeField | None = None  # at the gate, the field that `price` applies to

    @model_validator(mode="after")
    def _has_a_rate(self) -> Self:
        if self.price is None and self.per_call is None:
            raise ValueError("needs `price` (with `per`) or `per_call`")
        if self.size and self.price is None:
            raise ValueError("has a `size`, so it needs `price` (with `per`)")
        return self


class Prices(Section):
    """The operator's own rates, which come before the price list."""

    models: dict[str, ModelRate] = {}
    services: dict[str, ServiceRate] = {}
    fallback: ModelRate = ModelRate.model_construct(input=10 * DOLLAR, output=50 * DOLLAR)


class ProviderEntry(Section):
    """Where the gate sends a provider's calls."""

    url: _Url
    api: Annotated[str, AfterValidator(_known_api)] | None = None
    free: bool = False  # as a server of one's own is


class Target(Section):
    """What a budget or a pause covers: a workflow, a client, or everything when it names neither."""

    workflow: WorkflowId | None = None
    client: Client | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if self.workflow and self.client:
            raise ValueError("names both a workflow and a client; choose one")
        return self

    def covers(self, workflows: Iterable[str | None], client: str | None) -> bool:
        """Whether spending by this client, within these workflows, falls under it."""
        return self.workflow in (None, *workflows) and self.client in (None, client)

    @property
    def is_everything(self) -> bool:
        """It names no workflow and no client."""
        return not self.workflow and not self.client

    @property
    def label(self) -> str:
        """Its name, for a sentence."""
        if self.workflow:
            return f"workflow {self.workflow}"
        return f"client {self.client}" if self.client else "everything"


class Budget(Target):
    """A cap on what a target spends in each period."""

    period: Period
    max_cost: Money
    mode: Mode = "enforce"
    per: _FieldPath | None = None  # in the item that triggers a run. Each value has the whole allowance

    @property
    def is_enforced(self) -> bool:
        """It refuses spending, and does not only alert."""
        return self.mode == "enforce"

    @property
    def place(self) -> str:
        """Its name where configurations are compared. All but its amount is in it."""
        per, mode = f".per {self.per}" if self.per else "", "" if self.is_enforced else ".observe"
        return f"budgets.{self.label}.{self.period}{per}{mode}"


class Alerts(Section):
    """Where alerts go."""

    email: Annotated[str, _like(r"[^@\s]+@[^@\s]+\.[^@\s]+", "an email address")] | None = None


class Gate(Section):
    """What the gate does when its ledger is down."""

    on_outage: Annotated[
        Literal["refuse", "forward"], _spelt({"refused": "refuse", "forwarded": "forward"})
    ] = "refuse"


class Config(Section):
    """The whole file."""

    defaults: Entry = Field(default_factory=Entry.model_construct)
    workflows: dict[WorkflowId, Entry] = {}
    prices: Prices = Field(default_factory=Prices.model_construct)
    providers: dict[_ProviderName, ProviderEntry] = {}
    budgets: list[Budget] = Field([], max_length=200)
    time_zone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    retention: Annotated[Duration, AfterValidator(_a_day_or_more)] = 30 * DAY
    alerts: Alerts = Field(default_factory=Alerts.model_construct)
    gate: Gate = Field(default_factory=Gate.model_construct)
    system_context: dict[str, str] = {}

    @field_validator("workflows", mode="before")
    @classmethod
    def _each_workflow_once(cls, entries: object) -> object:
        if isinstance(entries, dict):
            ids = Counter(map(_id_from_address, entries))
            for workflow, count in ids.items():
                if count > 1:
                    raise ValueError(f"has {count} entries for the workflow {workflow}")
        return entries

    @model_validator(mode="after")
    def _providers_are_known(self) -> Self:
        for name, provider in self.providers.items():
            if provider.api is None and name not in (*BUILT_IN_PROVIDERS, *APIS):
                raise ValueError(
                    f"providers.{name}: is not built in, so it needs `api: openai`, or `api: http`"
                )
        entries = {"defaults": self.defaults} | {f"workflows.{k}": v for k, v in self.workflows.items()}
        for place, entry in entries.items():
            for slug, agent in entry.agents.items():
                if agent.provider not in self.all_providers:
                    raise ValueError(f"{place}.agents.{slug}.provider: {agent.provider!r} is not configured")
                if self.all_providers[agent.provider].api.name == "http":
                    raise ValueError(f"{place}.agents.{slug}.provider: {agent.provider!r} serves no models")
        return self

    @model_validator(mode="after")
    def _clients_are_spelt_alike(self) -> Self:
        clients = self.clients
        spellings = {client.casefold(): client for client in clients}
        for position, budget in enumerate(self.budgets):
            elsewhere = spellings.get((budget.client or "").casefold())
            if elsewhere and budget.client not in clients:
                raise ValueError(f"budgets.{position}.client: is {elsewhere!r} elsewhere")
        return self

    @model_validator(mode="after")
    def _settings_are_in_their_places(self) -> Self:
        slipped = sorted(self.workflows.keys() & Entry.model_fields.keys())
        if slipped:
            raise ValueError(
                f"workflows.{slipped[0]}: is a setting, and not a workflow. Check its indentation"
            )
        if self.defaults.webhook:
            raise ValueError("defaults.webhook: a webhook starts one workflow, so set it under `workflows`")
        return self

    @property
    def clients(self) -> set[str]:
        """Every client that an entry names."""
        return {entry.client for entry in (self.defaults, *self.workflows.values()) if entry.client}

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        return {
            workflow: self.defaults.model_copy(update={f: getattr(own, f) for f in own.model_fields_set})
            for workflow, own in self.workflows.items()
        }

    def entry(self, workflow: str | None) -> Entry:
        """The workflow's settings, with `defaults` filled in."""
        return self._entries.get(workflow or "", self.defaults)

    def own_client(self, workflow: str) -> str | None:
        """The client that the workflow's own entry names."""
        return self.workflows[workflow].client if workflow in self.workflows else None

    def tagged_client(self, tag: str | None) -> str | None:
        """The client that a workflow's tag names, spelt as the configuration spells it."""
        return self._client_spellings.get(tag.casefold(), tag) if tag else None

    @cached_property
    def _client_spellings(self) -> dict[str, str]:
        named = [*(budget.client for budget in self.budgets if budget.client), *sorted(self.clients)]
        return {client.casefold(): client for client in named}

    def entry_with_tag(self, workflow: str, tag: str | None) -> Entry:
        """As `entry`, for a workflow with this client's tag, which comes before `defaults`."""
        return self.entry_of_family([workflow], tag_of=lambda _: tag)

    def entry_of_family(self, workflows: Sequence[str], tag_of: Callable[[str], str | None]) -> Entry:
        """The entry that a run takes, given its workflows from the top down, with the first client named."""
        configured = self.first_configured(workflows)
        entry = self.entry(configured)
        for workflow in workflows:
            client = self.own_client(workflow) or self.tagged_client(tag_of(workflow))
            if client:
                return entry if client == entry.client else entry.model_copy(update={"client": client})
            if workflow == configured:
                break
        return entry

    @cached_property
    def _budgets_by_target(self) -> dict[tuple[str | None, str | None], list[Budget]]:
        found: dict[tuple[str | None, str | None], list[Budget]] = {}
        for budget in self.budgets:
            found.setdefault((budget.workflow, budget.client), []).append(budget)
        return found

    def budgets_covering(self, workflows: Iterable[str], client: str | None) -> list[Budget]:
        """The budgets on this client's spending within these workflows, the narrowest first."""
        targets = dict.fromkeys([*((workflow, None) for workflow in workflows), (None, client), (None, None)])
        return [budget for target in targets for budget in self._budgets_by_target.get(target, ())]

    @cached_property
    def end_user_paths(self) -> frozenset[str]:
        """Each `per` that a budget has."""
        return frozenset(budget.per for budget in self.budgets if budget.per)

    def first_configured(self, workflows: Iterable[str | None]) -> str | None:
        """The first of these that has an entry of its own."""
        return next((workflow for workflow in workflows if workflow in self.workflows), None)

    @property
    def all_entries(self) -> list[Entry]:
        """Every entry that a run could take, `defaults` among them."""
        return [self.defaults, *self._entries.values()]

    @property
    def named_workflows(self) -> set[str]:
        """The ids that have an entry or a budget."""
        return {*self.workflows, *(budget.workflow for budget in self.budgets if budget.workflow)}

    @cached_property
    def all_providers(self) -> dict[str, Provider]:
        """The built-in providers and the configured ones, by name."""
        providers = dict(BUILT_IN_PROVIDERS)
        for name, own in self.providers.items():
            url = own.url.rstrip("/")
            if own.api is None and name in BUILT_IN_PROVIDERS:
                providers[name] = BUILT_IN_PROVIDERS[name]._replace(url=url, is_free=own.free)
            else:
                providers[name] = Provider(name, url, APIS[own.api or name], is_free=own.free)
        return providers

    def is_free(self, provider: str | None) -> bool:
        """Whether the operator has said that this provider bills nothing."""
        return provider in self.providers and self.providers[provider].free

    def written(self) -> dict[str, Any]:
        """As it would stand in the file: only what was set."""
        return self.model_dump(mode="json", exclude_unset=True)
