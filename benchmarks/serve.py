"""Load `stepaudio serve` on loopback: audio per second by number of clients, then a mixed soak.

python benchmarks/serve.py MODEL CLIP
"""

import argparse
import json
import random
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

SECONDS = 2
SPEECH = {"model": "stepaudio", "input": "seven", "voice": "default"}
BAD = ({"voice": "nobody"}, {"input": "a" * 5000}, {"speed": 0}, {"top_p": 7}, {"pitch": 1})


def throughput(client: httpx.Client, clients: int, rounds: int = 4) -> float:
    def ask(_: int) -> float:
        request = SPEECH | {
            "response_format": "pcm",
            "min_seconds": SECONDS,
            "max_seconds": SECONDS,
        }
        return (
            len(client.post("/v1/audio/speech", json=request).raise_for_status().content) / 48_000
        )

    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        return sum(pool.map(ask, range(rounds * clients))) / (time.perf_counter() - start)


def mixed(client: httpx.Client, clip: bytes, number: int) -> str:
    dice = random.Random(number)
    kind = dice.choice(["speech", "speech", "transcription", "bad", "bad upload", "cancelled"])
    request = SPEECH | {
        "response_format": dice.choice(["mp3", "opus", "aac", "flac", "wav", "pcm"])
    }
    if kind == "cancelled":
        with client.stream(
            "POST", "/v1/audio/speech", json=SPEECH | {"min_seconds": 60}
        ) as response:
            pass
    elif kind in ("speech", "bad"):
        change = dice.choice(BAD) if kind == "bad" else {"speed": dice.choice([1, 1.3])}
        response = client.post("/v1/audio/speech", json=request | change)
    else:
        files = {"file": clip if kind == "transcription" else dice.randbytes(9999)}
        response = client.post("/v1/audio/transcriptions", data={"model": "stepaudio"}, files=files)
    return f"{kind} {response.status_code}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("clip", type=Path)
    args = parser.parse_args()
    server = subprocess.Popen(
        ["stepaudio", "serve", args.model, "--port", "0"], stdout=subprocess.PIPE, text=True
    )
    try:
        client = httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=120)
        throughput(client, 8, 1)
        one, eight = throughput(client, 1), throughput(client, 8)
        print(
            json.dumps(
                {"audio_s_per_s": [round(one, 2), round(eight, 2)], "ratio": round(eight / one, 2)}
            ),
            flush=True,
        )
        answers, megabytes, clip = Counter(), [], args.clip.read_bytes()
        with ThreadPoolExecutor(8) as pool:
            for start in range(0, 600, 100):
                answers.update(
                    pool.map(lambda n: mixed(client, clip, n), range(start, start + 100))
                )
                status = Path(f"/proc/{server.pid}/status").read_text()
                megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024)
        time.sleep(0.5)
        print(
            json.dumps(
                {"answers": answers, "mb_after_each_100": megabytes} | client.get("/health").json()
            )
        )
    finally:
        server.terminate()


if __name__ == "__main__":
    main()
