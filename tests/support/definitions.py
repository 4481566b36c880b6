"""Nodes as n8n's API gives them, for the stand-in's workflows."""

AI = "@n8n/n8n-nodes-langchain"


def node(name, kind, credentials=None, version=1, **parameters):
    """Its id is its name. `credentials` maps each type to an id."""
    made = {"id": name, "name": name, "type": kind if "." in kind else f"n8n-nodes-base.{kind}"}
    signs_in = {kind: {"id": id_, "name": id_} for kind, id_ in (credentials or {}).items()}
    return made | {"typeVersion": version, "parameters": parameters, "credentials": signs_in}


def model(name, credential, **parameters):
    return node(
        name, f"{AI}.lmChatOpenAi", {"openAiApi": credential}, 1.3, **{"model": "gpt-4o"} | parameters
    )


def request(name, url, credentials=None, **parameters):
    return node(name, "httpRequest", credentials, 4.2, url=url, **parameters)


def logs(name="Log", action="logs", **parameters):
    return request(name, f"http://api.test/api/machine/workflow-executions/none/{action}", **parameters)


def calls(workflow, name="Call"):
    return node(name, "executeWorkflow", workflowId={"value": workflow})
