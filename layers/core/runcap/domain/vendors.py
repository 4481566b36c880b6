"""Who charges for a request, and the n8n credentials that can send one through the gate."""

import re
from functools import lru_cache
from typing import NamedTuple


class Vendor(NamedTuple):
    """A company whose API is paid for by use."""

    name: str
    hosts: str  # a regular expression for the end of a host's name
    words: str = ""  # one for the start of the types of its nodes and credentials, in lower case
    sells_models: bool = False


def _models(name: str, hosts: str, words: str = "") -> Vendor:
    return Vendor(name, hosts, words, sells_models=True)


VENDORS = (
    _models(
        "Azure OpenAI", r"(openai|services\.ai|cognitiveservices)\.azure\.com", "azureopenai|azureentracog"
    ),
    _models("OpenAI", r"api\.openai\.com", "openai"),
    _models("Anthropic", r"api\.anthropic\.com", "anthropic"),
    _models("Gemini", r"generativelanguage\.googleapis\.com", "googlepalm|googlegemini|gemini"),
    _models("Vertex AI", r"([\w-]*-)?aiplatform\.googleapis\.com", "googlevertex"),
    _models("Bedrock", r"bedrock[\w-]*\.[\w-]+\.amazonaws\.com", "awsbedrock"),
    _models("OpenRouter", r"openrouter\.ai", "openrouter"),
    _models("DeepSeek", r"api\.deepseek\.com", "deepseek"),
    _models("xAI", r"api\.x\.ai", "xai"),
    _models("Groq", r"api\.groq\.com", "groq"),
    _models("Mistral", r"(api|codestral)\.mistral\.ai", "mistral"),
    _models("Perplexity", r"api\.perplexity\.ai", "perplexity"),
    _models("Cohere", r"api\.cohere\.(ai|com)", "cohere"),
    _models("Hugging Face", r"(router|api-inference)\.huggingface\.co", "(open)?huggingface"),
    _models("Together", r"api\.together\.(xyz|ai)", "together"),
    _models("Fireworks", r"api\.fireworks\.ai", "fireworks"),
    _models("Cerebras", r"api\.cerebras\.ai", "cerebras"),
    _models("DeepInfra", r"api\.deepinfra\.com", "deepinfra"),
    _models("Voyage", r"api\.voyageai\.com", "voyage"),
    _models("AI/ML API", r"api\.aimlapi\.com", "aiml"),
    _models("Vercel AI Gateway", r"ai-gateway\.vercel\.sh", "vercelaigateway"),
    _models("NVIDIA", r"api\.nvidia\.com", "nvidia"),
    _models("Moonshot", r"api\.moonshot\.(ai|cn)", "moonshot"),
    _models("MiniMax", r"api\.minimaxi?\.(io|com|chat)", "minimax"),
    _models("Alibaba Cloud", r"(dashscope[\w-]*|maas)\.aliyuncs\.com", "alibabacloud"),
    _models("Z.ai", r"api\.z\.ai|open\.bigmodel\.cn"),
    Vendor("Airtop", r"api\.airtop\.ai", "airtop"),
    Vendor("Apify", r"api\.apify\.com|apify\.actor", "apify"),
    Vendor("Apollo", r"api\.apollo\.io", "apollo"),
    Vendor("AssemblyAI", r"api\.assemblyai\.com", "assemblyai"),
    Vendor("Brave Search", r"api\.search\.brave\.com", "bravesearch"),
    Vendor("Bright Data", r"api\.brightdata\.com", "brightdata"),
    Vendor("BrowserAct", r"api\.browseract\.com", "browseract"),
    Vendor("Creatomate", r"api\.creatomate\.com", "creatomate"),
    Vendor("DataForSEO", r"api\.dataforseo\.com", "dataforseo"),
    Vendor("Decodo", r"scraper-api\.decodo\.com", "decodo"),
    Vendor("Deepgram", r"api\.deepgram\.com", "deepgram"),
    Vendor("DeepL", r"api\.deepl\.com", "deepl(api|tool)?$"),
    Vendor("Dumpling AI", r"app\.dumplingai\.com", "dumpling"),
    Vendor("ElevenLabs", r"api\.elevenlabs\.io", "elevenlabs"),
    Vendor("Exa", r"api\.exa\.ai", "exa(api|tool)?$"),
    Vendor("fal", r"fal\.run", "fal(ai)?(api|tool)?$"),
    Vendor("Firecrawl", r"api\.firecrawl\.dev", "firecrawl"),
    Vendor("Google Maps", r"(maps|places)\.googleapis\.com"),
    Vendor("HeyGen", r"api\.heygen\.com", "heygen"),
    Vendor("Ideogram", r"api\.ideogram\.ai", "ideogram"),
    Vendor("Jina", r"(api|s|deepsearch)\.jina\.ai", "jinaai"),
    Vendor("Kie", r"api\.kie\.ai"),
    Vendor("Leonardo", r"cloud\.leonardo\.ai", "leonardo"),
    Vendor("Linkup", r"api\.linkup\.so", "linkup"),
    Vendor("LlamaCloud", r"api\.cloud\.llamaindex\.ai", "llama(cloud|parse)"),
    Vendor("PiAPI", r"api\.piapi\.ai", "piapi"),
    Vendor("Replicate", r"api\.replicate\.com", "replicate"),
    Vendor("Retell", r"api\.retellai\.com", "retell"),
    Vendor("Runway", r"api(\.dev)?\.runwayml\.com", "runway"),
    Vendor("ScrapeGraphAI", r"api\.scrapegraphai\.com", "scrapegraph"),
    Vendor("ScrapingBee", r"app\.scrapingbee\.com", "scrapingbee"),
    Vendor("SerpApi", r"serpapi\.com", "serpapi"),
    Vendor("Serper", r"serper\.dev", "serper"),
    Vendor("Stability", r"api\.stability\.ai", "stability"),
    Vendor("Tavily", r"api\.tavily\.com", "tavily"),
    Vendor("Twilio", r"api\.twilio\.com", "twilio"),
    Vendor("Vapi", r"api\.vapi\.ai", "vapi"),
    Vendor("WaveSpeed", r"api\.wavespeed\.ai", "wavespeed"),
)
OTHER_MODELS = _models("a model provider", "")


@lru_cache(maxsize=4096)
def vendor_at(host: str) -> Vendor | None:
    """Whose host this is."""
    return next((each for each in VENDORS if re.fullmatch(rf"(.*\.)?({each.hosts})", host)), None)


@lru_cache(maxsize=4096)
def vendor_named(type_name: str) -> Vendor | None:
    """Whose type of node or credential this is."""
    return next((each for each in VENDORS if each.words and re.match(each.words, type_name.lower())), None)


class CredentialKind(NamedTuple):
    """A type of n8n credential whose nodes send their calls to a URL that it holds."""

    api: str  # that its nodes speak
    url_field: str
    # Where n8n hides the field, the provider that it leads to. Only a setting of n8n's can change it then.
    fixed_provider: str | None = None
    has_test: bool = True


CREDENTIAL_KINDS = {
    "openAiApi": CredentialKind("openai", "url"),
    "anthropicApi": CredentialKind("anthropic", "url"),
    "googlePalmApi": CredentialKind("google", "host"),
    "azureOpenAiApi": CredentialKind("azure", "endpoint", has_test=False),
    "azureEntraCognitiveServicesOAuth2Api": CredentialKind("azure", "endpoint", has_test=False),
    "nvidiaApi": CredentialKind("openai", "url"),
    # n8n's test of this one is a paid call.
    "vercelAiGatewayApi": CredentialKind("openai", "url", has_test=False),
    "openRouterApi": CredentialKind("openai", "url", "openrouter"),
    "deepSeekApi": CredentialKind("openai", "url", "deepseek"),
    "xAiApi": CredentialKind("openai", "url", "xai"),
}
