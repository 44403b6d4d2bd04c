"""The AI Hub account to use. This is the only module that reads the token."""

import configparser
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from qai_hub import ClientConfig, api_utils
from qai_hub.public_rest_api import DEFAULT_HUB_API_URL

from edgeref.errors import RefereeError, blame
from edgeref.formats.documents import DOCUMENT_LIMIT_MB
from edgeref.formats.text import read_text
from edgeref.messages import excerpt

TOKEN_VARIABLE = "EDGEREF_AIHUB_TOKEN"
URL_VARIABLE = "EDGEREF_AIHUB_URL"
TOKEN_REMEDY = (
    f"Copy the token from your AI Hub account page, and set {TOKEN_VARIABLE} or run "
    "`qai-hub configure --api_token TOKEN`."
)


@dataclass(frozen=True)
class Account:
    token: str = field(repr=False)
    api_url: str
    web_url: str
    project: str | None

    @property
    def config(self) -> ClientConfig:
        return ClientConfig(self.token, self.api_url, self.web_url, default_project=self.project)

    def job_url(self, job_id: str) -> str:
        return f"{self.web_url.rstrip('/')}/jobs/{quote(job_id, safe='')}/"

    def quoted(self, text: object, limit: int = 600) -> str:
        """Text from the Hub or the SDK as one printable line. Either may repeat the token."""
        return excerpt(" ".join(str(text).replace(self.token, "[token]").split()), limit)


def load_account() -> Account:
    """From the SDK's own client.ini, where our two environment variables do not override it."""
    path = Path(api_utils.get_config_path())
    section = _read_section(path) if path.exists() else {}
    token = _bare(os.environ.get(TOKEN_VARIABLE) or section.get("api_token", ""))
    if not token:
        raise RefereeError(f"No AI Hub token is set, here or in {excerpt(path, 300)}. {TOKEN_REMEDY}")
    # The HTTP library would refuse such a header with an error that spells it out.
    if not re.fullmatch(r"[!-~]+", token):
        raise RefereeError(f"The AI Hub token has a space or another character that none has. {TOKEN_REMEDY}")
    chosen_url = _bare(os.environ.get(URL_VARIABLE, ""))
    api_url = chosen_url or section.get("api_url") or DEFAULT_HUB_API_URL
    web_url = chosen_url or section.get("web_url") or api_url
    if not all(re.fullmatch(r"https?://[^\s@]+", url) for url in (api_url, web_url)):
        raise RefereeError(
            f"AI Hub's address must start with https:// and name no user. Correct {URL_VARIABLE}, or api_url "
            f"and web_url in {excerpt(path, 300)}."
        )
    return Account(token, api_url, web_url, section.get("default_project") or None)


def _read_section(path: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    with blame(RefereeError):
        text = read_text(path, DOCUMENT_LIMIT_MB)
    try:
        parser.read_string("\n".join(line.strip() for line in text.split("\n")))
        section = {key: _bare(value) for key, value in parser["api"].items()}
    except (configparser.Error, KeyError):
        section = {}  # The parser's own message would quote the file.
    # A file that lost its address must not send a private server's token to the public one.
    if not section.get("api_url"):
        raise RefereeError(
            f"{excerpt(path, 300)} needs an [api] section with one api_token and one api_url. Remove it and "
            "run `qai-hub configure --api_token TOKEN`."
        )
    return section


def _bare(value: str) -> str:
    return value.strip().strip("\"'")
