"""Atomics on AMD chips. LLVM knows which chip has which instruction, and uses one only if told that it is safe."""

from mlir import ir

from tilekernel.core.elements import Element
from tilekernel.passes.ir.dialect import Value
from tilekernel.passes.threads.atomic.instructions import AtomicInstructions
from tilekernel.passes.threads.atomic.policy import Policy
from tilekernel.passes.threads.code import emit
from tilekernel.passes.threads.code.chip import Place


class AmdAtomics(AtomicInstructions):
    def widest(self, combine: str, element: Element, space: str) -> int:
        # With no packed instruction, a pair still shares one compare-and-swap.
        return max(element.count_in(4), 1)

    def update(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> None:
        self.fetch(combine, element, place, value, policy)

    def fetch(self, combine: str, element: Element, place: Place, value: Value, policy: Policy) -> Value:
        operation = self._read_modify_write(combine, element, place, value, policy.scope)
        promises = {
            "no_fine_grained_memory": policy.coarse,
            "no_remote_memory": policy.local,
            "ignore_denormal_mode": policy.coarse and element is Element.F32 and combine == "add",
        }
        for name, made in promises.items():
            if made:
                operation.attributes[f"rocdl.{name}"] = ir.UnitAttr.get()
        return operation.result

    def ballot(self, condition: Value) -> Value:
        return emit.intrinsic("amdgcn.ballot", emit.integer(self.chip.target.wave), condition)
