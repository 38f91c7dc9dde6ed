"""Reserves LLM tokens, settles the real amount, and shows the client its usage.

weir serve --policy config/llm.yaml
pip install -r examples/python/requirements.txt
python -m grpc_tools.protoc -I proto --python_out=examples/python \
    --grpc_python_out=examples/python weir/v1/weir.proto
python examples/python/caller.py 127.0.0.1:8081
"""

import sys

import grpc
from weir.v1 import weir_pb2, weir_pb2_grpc

DOMAIN = "llm"
TIMEOUT_SECONDS = 5


def complete(weir: weir_pb2_grpc.LimiterStub, tenant: str, prompt: str) -> str:
    who = {"tenant": tenant}
    estimate = weir_pb2.CheckRequest(domain=DOMAIN, attributes=who, meters={"tokens": 600})
    decision = weir.Reserve(estimate, timeout=TIMEOUT_SECONDS)
    if not decision.allowed:
        return f"refused: {decision.detail}"

    answer, tokens_used = prompt.upper(), 250  # The model's work would be here.

    real = weir_pb2.SettleRequest(
        domain=DOMAIN,
        attributes=who,
        reservation=decision.reservation,
        meters={"tokens": tokens_used},
    )
    weir.Settle(real, timeout=TIMEOUT_SECONDS)
    return answer


def main(address: str) -> None:
    with grpc.insecure_channel(address) as channel:
        weir = weir_pb2_grpc.LimiterStub(channel)
        for prompt in ["one", "two", "three"]:
            print(complete(weir, "globex", prompt))

        request = weir_pb2.UsageRequest(domain=DOMAIN, attributes={"tenant": "globex"})
        for limit in weir.GetUsage(request, timeout=TIMEOUT_SECONDS).limits:
            print(f"{limit.name}: {limit.used} of {limit.size}")


if __name__ == "__main__":
    main(sys.argv[1])
