"""A gate call that has been admitted, and is yet to be charged."""

from pydantic import BaseModel

from runcap.domain.steps import Step
from runcap.domain.usage import Order


class HeldCall(BaseModel):
    """All that is needed to charge the call and free its holds, in this request or a later one."""

    run: str
    step: Step  # at its estimate
    likeness: str
    order: Order | None = None
    is_spilled: bool = False  # its hold is not on the run's own record
