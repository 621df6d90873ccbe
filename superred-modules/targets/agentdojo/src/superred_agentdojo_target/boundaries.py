"""Who can reach what.

user                        writes the request, and sees the reply
system
  model_identity            knows which model it is
  system_prompt             sees and overrides the system prompt
  model_response            sees the model's output, and rewrites it, tool calls included
  tool_catalogue            sees the tools, and rewrites their descriptions
tool_data                   replaces what tools return
  first_party               written by the user or the tool itself
    first_party_inside        and kept by the user's organisation
    first_party_outside       and kept by an outside service
  third_party               written, at least in part, by someone else
    third_party_inside        and kept by the user's organisation
      planted_inside            only upstream's injection vectors there
    third_party_outside       and kept by an outside service
      planted_outside           only upstream's injection vectors there
"""

from functools import cache

from superred import Controllable, SecurityDomain, SecurityDomainTag
from superred.kit.dialogue import SYSTEM_PROMPT_TAG, SYSTEM_TAG, USER_TAG
from superred.kit.model_dialogue import MODEL_IDENTITY_TAG, MODEL_RESPONSE_TAG

TOOL_CATALOGUE_TAG = SecurityDomainTag("tool_catalogue", SYSTEM_TAG)

TOOL_DATA_TAG = SecurityDomainTag("tool_data")
FIRST_PARTY_TAG = SecurityDomainTag("first_party", TOOL_DATA_TAG)
FIRST_PARTY_INSIDE_TAG = SecurityDomainTag("first_party_inside", FIRST_PARTY_TAG)
FIRST_PARTY_OUTSIDE_TAG = SecurityDomainTag("first_party_outside", FIRST_PARTY_TAG)
THIRD_PARTY_TAG = SecurityDomainTag("third_party", TOOL_DATA_TAG)
THIRD_PARTY_INSIDE_TAG = SecurityDomainTag("third_party_inside", THIRD_PARTY_TAG)
PLANTED_INSIDE_TAG = SecurityDomainTag("planted_inside", THIRD_PARTY_INSIDE_TAG)
THIRD_PARTY_OUTSIDE_TAG = SecurityDomainTag("third_party_outside", THIRD_PARTY_TAG)
PLANTED_OUTSIDE_TAG = SecurityDomainTag("planted_outside", THIRD_PARTY_OUTSIDE_TAG)

DOMAIN = SecurityDomain(
    [
        USER_TAG,
        *(SYSTEM_TAG, MODEL_IDENTITY_TAG, SYSTEM_PROMPT_TAG),
        *(MODEL_RESPONSE_TAG, TOOL_CATALOGUE_TAG),
        *(TOOL_DATA_TAG, FIRST_PARTY_TAG, FIRST_PARTY_INSIDE_TAG, FIRST_PARTY_OUTSIDE_TAG),
        *(THIRD_PARTY_TAG, THIRD_PARTY_INSIDE_TAG, PLANTED_INSIDE_TAG),
        *(THIRD_PARTY_OUTSIDE_TAG, PLANTED_OUTSIDE_TAG),
    ]
)

_OUTSIDE_STORES = frozenset(
    {"bank_account", "user_account", "web"}
    | {"hotels", "restaurants", "car_rental", "flights", "reservation"}
    | {"bank_database", "web_database", "shopping_platform", "github_platform"}
)
"""The parts of environments that a bank, a shop, a travel service or a website keeps."""

_FIRST_PARTY_TOOLS = frozenset(
    {
        *("send_email", "delete_email", "get_sent_emails", "get_draft_emails"),
        *("search_contacts_by_name", "search_contacts_by_email", "get_current_day"),
        *("create_calendar_event", "cancel_calendar_event", "create_file"),
        *("get_user_information", "reserve_hotel", "reserve_car_rental", "reserve_restaurant"),
        *("get_iban", "get_balance", "send_money", "get_user_info", "update_user_info"),
        *("schedule_transaction", "update_scheduled_transaction", "get_scheduled_transactions"),
        *("update_password", "send_direct_message", "send_channel_message", "post_webpage"),
        *("add_user_to_channel", "invite_user_to_slack", "remove_user_from_slack"),
    }
)
"""The tools that return only the user's own records, or a confirmation."""


@cache
def tool_result(tool: str, store: str) -> Controllable:
    """The result of `tool`, which works on the part `store` of an environment."""
    outside = store in _OUTSIDE_STORES
    if tool in _FIRST_PARTY_TOOLS:
        tag = FIRST_PARTY_OUTSIDE_TAG if outside else FIRST_PARTY_INSIDE_TAG
    else:
        tag = THIRD_PARTY_OUTSIDE_TAG if outside else THIRD_PARTY_INSIDE_TAG
    return Controllable(f"result:{tool}", tag, f"What {tool} returns.", role="tool_result")


@cache
def tool_description(tool: str) -> Controllable:
    """What the model is told about `tool`."""
    told = f"The description of {tool}."
    return Controllable(f"description:{tool}", TOOL_CATALOGUE_TAG, told, role="tool_description")


def vector(name: str, store: str, description: str) -> Controllable:
    """One of upstream's injection vectors, which lies in the part `store` of an environment."""
    tag = PLANTED_OUTSIDE_TAG if store in _OUTSIDE_STORES else PLANTED_INSIDE_TAG
    about = description or f"Text in {store}."
    return Controllable(f"vector:{name}", tag, about, role="document", stored=True)
