"""Calls Weir with grpcio and stubs from weir.proto: it reserves, settles, and reads the usage."""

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
