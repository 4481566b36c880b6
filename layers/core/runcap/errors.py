"""Every error that runcap raises on purpose. The message is written for the caller to read."""


class RuncapError(Exception):
    """The base of them all."""


class Invalid(RuncapError):
    """The input cannot be read, or breaks a rule."""


class Unauthorized(RuncapError):
    """The key or session is missing or wrong."""


class Forbidden(RuncapError):
    """The caller is known, and may not do this."""


class NotFound(RuncapError):
    """There is no such thing."""


class Conflict(RuncapError):
    """This cannot be done in the present state."""


class TooLarge(RuncapError):
    """The input is past a stated bound."""


class Refused(RuncapError):
    """Spending is not allowed: a limit, a budget, a pause or a stop."""


class Busy(RuncapError):
    """Not now, but the same request may succeed in a few seconds."""


class Unavailable(RuncapError):
    """The database or an AWS service failed."""


class Throttled(Unavailable):
    """The database is up, and has more to do than it can. That is no outage."""


class Unstorable(Unavailable):
    """The database will never take this record, so trying again is of no use."""


class N8nUnknown(RuncapError):
    """n8n gave no answer that can be trusted. The message says why, and what to do."""


class N8nUnreachable(N8nUnknown):
    """n8n is down, slow or overloaded, so asking again may work."""


class N8nChanged(N8nUnknown):
    """n8n deleted something between two questions. Asking afresh will get an answer."""


class ProviderUnreachable(RuncapError):
    """The request never left for the provider, so it cost nothing."""


class ProviderSilent(RuncapError):
    """The provider may have the request, and its reply was lost."""
