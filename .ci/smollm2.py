"""One short comparison of the RTL and the golden model on a real checkpoint."""

import json
import subprocess
import sys

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REFUSALS = (401, 403, 404, 429)

try:
    hf_hub_download(MODEL, "model.safetensors")
except (HfHubHTTPError, LocalEntryNotFoundError) as error:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if response is None or response.status_code not in REFUSALS:
        raise
    print(f"\n*** SKIPPED: the hub refuses {MODEL} with status {response.status_code} ***\n")
    sys.exit()

command = ["check", MODEL, "--prompt", "The capital of France is", "--max-new", "1", "--json"]
finished = subprocess.run([sys.executable, "-m", "tercet.cli", *command], stdout=subprocess.PIPE)
result = json.loads(finished.stdout)
print(f"SmolLM2 in lockstep: {result}")
sys.exit(not (finished.returncode == 0 and result["match"] and result["text"] == " Paris"))
