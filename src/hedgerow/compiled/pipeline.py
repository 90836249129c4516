"""Numba's compiler, less the work that a kernel made of inlined pieces does not need.

Left alone, Numba optimises each function and emits its machine code, and does both again in every caller that it is
inlined into. Here a piece stops at unoptimised LLVM code, and a kernel is optimised once, with all its pieces.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import llvmlite.binding as llvm
import numba
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.registry import CPUDispatcher


@contextlib.contextmanager
def _overlaps_checked_by_row() -> Iterator[None]:
    """A vectorised loop first checks that its arrays do not overlap, and LLVM would do so once for an outer loop too.

    Rows of a stack of tables then seem to overlap. A stack would be summed slowly, in another order than one table.
    """
    llvm.set_option("hedgerow", "-hoist-runtime-checks=false")
    try:
        yield
    finally:
        llvm.set_option("hedgerow", "-hoist-runtime-checks=true")


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects, and searching them for cycles would take a tenth of its time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            if not gc.get_freeze_count():  # this pair leaves them all to the next full collection
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def _with_room_for_frames(work: Callable[[Any], Any], argument: Any) -> Any:
    """Call `work` from a frame so large that CPython gives it a block with room for all the frames below.

    Its usual blocks are small, and each call across a block's end maps and unmaps memory. Compiling makes very many.
    """
    return work(argument)


_with_room_for_frames.__code__ = _with_room_for_frames.__code__.replace(co_stacksize=1 << 14)


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a kernel, with that of all the pieces that it reaches."""

    unrolls: ClassVar[bool] = True

    def finalize(self) -> None:
        reached = list(dict.fromkeys(self._linking_libraries))
        for library in reached:
            if isinstance(library, _PieceLibrary):
                reached += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in reached]
        self._linking_libraries: list[Any] = reached
        super().finalize()

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=int(numba.config.OPT))
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = tuning.loop_interleaving = self.unrolls
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        with _overlaps_checked_by_row():
            passes.run(self._final_module, builder)


class _LeanLibrary(_Library):
    """Numba first optimises a function alone so as to prune its reference counts, and this code has none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _CompactLibrary(_LeanLibrary):
    unrolls = False


class _PieceLibrary(_LeanLibrary):
    """It gets no machine code, and so has no address, and no place for Numba to put its Python environment."""

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _UnrolledPieceLibrary(_PieceLibrary):
    _optimize_functions = JITCodeLibrary._optimize_functions


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeanLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "hedgerow_lean_lowering"

    @property
    def lowering_class(self) -> type:
        from hedgerow.compiled.indexing import DirectIndexing  # slow to import, and needed only to compile

        return DirectIndexing


class KernelCompiler(Compiler):  # type: ignore[misc]
    """For any function that is not a piece."""

    library: ClassVar[type[_Library]] = _Library
    skipped: ClassVar[tuple[type, ...]] = ()
    lowering: ClassVar[type] = typed_passes.NativeLowering

    def define_pipelines(self) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (self.lowering if step is typed_passes.NativeLowering else step, name)
            for step, name in pipeline.passes
            if step not in self.skipped
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        with _collector_paused():
            return _with_room_for_frames(super().compile_extra, function)


class LeanCompiler(KernelCompiler):
    """For code that creates no array. It may not use `with`, inner functions or `literal_unroll` either."""

    library = _LeanLibrary
    skipped = (
        untyped_passes.WithLifting,
        untyped_passes.InlineClosureLikes,
        untyped_passes.MakeFunctionToJitFunction,
        untyped_passes.InlineInlinables,
        untyped_passes.FindLiterallyCalls,
        untyped_passes.LiteralUnroll,
        untyped_passes.LiteralPropagationSubPipelinePass,
        typed_passes.NopythonRewrites,
        typed_passes.IRLegalization,  # which marks where references end
    )
    lowering = _LeanLowering


class CompactCompiler(LeanCompiler):
    """It vectorises loops, but does not unroll them."""

    library = _CompactLibrary


class PieceCompiler(LeanCompiler):
    """Only a function compiled by a `KernelCompiler` can call the result."""

    library = _PieceLibrary


class UnrolledPieceCompiler(PieceCompiler):
    """It simplifies the piece at once, which unrolls its loops of a constant length."""

    library = _UnrolledPieceLibrary


class Piece(CPUDispatcher):  # type: ignore[misc]
    """A function that exists only inside the kernels that call it."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Numba would compile it again for each constant argument, which inlining makes use of anyway.
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        # Numba would jump to the address 0.
        raise TypeError(f"{self.py_func.__name__} is an @inline piece, which only a kernel can call")
