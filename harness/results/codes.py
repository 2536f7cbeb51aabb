"""Every finding code, with its meaning and its remedy. docs/findings.md is tested against this list."""

from enum import Enum, StrEnum
from typing import Literal, Self

Severity = Literal["error", "warning", "note"]


class Kind(Enum):
    """A group of codes. The value is its heading in the docs."""

    FAILURE = "Errors in a solution"
    WARNING = "Warnings"
    NOTE = "Notes"
    NOT_JUDGED = "Errors that are not the solution's fault"


_SEVERITIES: dict[Kind, Severity] = {Kind.WARNING: "warning", Kind.NOTE: "note"}


class Code(StrEnum):
    kind: Kind
    severity: Severity
    meaning: str
    remedy: str

    def __new__(cls, code: str, kind: Kind, meaning: str, remedy: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.kind, member.severity = kind, _SEVERITIES.get(kind, "error")
        member.meaning, member.remedy = meaning, remedy
        return member

    SYNTAX_ERROR = (
        "syntax_error",
        Kind.FAILURE,
        "The solution's Python doesn't parse.",
        "Fix the line that the message names.",
    )
    TRUNCATED_REPLY = (
        "truncated_reply",
        Kind.FAILURE,
        "The solution came in a reply that was cut off.",
        "Allow the model more tokens, or ask for a shorter answer.",
    )
    COMPILE_ERROR = (
        "compile_error",
        Kind.FAILURE,
        "Its C++ or CUDA doesn't compile or link.",
        "Fix the first compiler error.",
    )
    MISSING_MODEL = (
        "missing_model",
        Kind.FAILURE,
        "The file defines no `ModelNew`, or a batch's line has no code.",
        "Define it at the top level of the file.",
    )
    IMPORT_FAILED = (
        "import_failed",
        Kind.FAILURE,
        "It raised an exception while it was being imported.",
        "See the line in the message, and install any missing package.",
    )
    BUILD_TIMEOUT = (
        "build_timeout",
        Kind.FAILURE,
        "A build took longer than `build.timeout`.",
        "Simplify the source, or raise the limit.",
    )
    TIMEOUT = (
        "timeout",
        Kind.FAILURE,
        "An import, a constructor or a call took longer than `timeout`.",
        "Look for an endless loop or a deadlock, or raise the limit.",
    )
    RESOURCE_LIMIT = (
        "resource_limit",
        Kind.FAILURE,
        "It started too many processes or builds, or its build used too much memory.",
        "Use fewer, or raise the policy's `limits`.",
    )
    OUT_OF_MEMORY = (
        "out_of_memory",
        Kind.FAILURE,
        "It ran out of memory. With the status `not_run`, the problem is too large for the device, or other"
        " processes hold over half of it.",
        "Use less memory, shrink the problem with `--set`, or wait for those processes.",
    )
    EXCEPTION = (
        "exception",
        Kind.FAILURE,
        "It raised an exception while it was being constructed or called.",
        "See the line in the message.",
    )
    CRASH = (
        "crash",
        Kind.FAILURE,
        "Its process ended, or sent the harness a broken reply.",
        "See the line and the output in the message.",
    )
    CUDA_ERROR = (
        "cuda_error",
        Kind.FAILURE,
        "One of its kernels faulted.",
        "Check the kernel's indices, and try `--sanitize`.",
    )
    LAUNCH_FAILED = (
        "launch_failed",
        Kind.FAILURE,
        "A kernel or a cuBLAS product never started, and nothing checked the error.",
        "Check the grid, block and shared memory sizes.",
    )
    STRUCTURE_MISMATCH = (
        "structure_mismatch",
        Kind.FAILURE,
        "It returns other parts than the reference, such as a tuple in place of a tensor.",
        "Return what the reference returns.",
    )
    SHAPE_MISMATCH = (
        "shape_mismatch",
        Kind.FAILURE,
        "An output has the wrong shape.",
        "Return the reference's shape.",
    )
    DTYPE_MISMATCH = (
        "dtype_mismatch",
        Kind.FAILURE,
        "An output has the wrong dtype.",
        "Return the reference's dtype.",
    )
    DEVICE_MISMATCH = (
        "device_mismatch",
        Kind.FAILURE,
        "An output is on the wrong device.",
        "Return it on the reference's device.",
    )
    VALUE_MISMATCH = (
        "value_mismatch",
        Kind.FAILURE,
        "An output has wrong values.",
        "Look at where the wrong elements lie. A wrong tail suggests a wrong bound.",
    )
    NONFINITE_MISMATCH = (
        "nonfinite_mismatch",
        Kind.FAILURE,
        "An output has NaN or infinity in other places than the reference's.",
        "Guard against overflow, and keep those that the reference has.",
    )
    IMPRECISE = (
        "imprecise",
        Kind.FAILURE,
        "An output is nearly right. The precision is too low, or a small term is wrong.",
        "Find the term, compute more exactly, or pass the `--precision` that the message names.",
    )
    CONSTANT_OUTPUT = (
        "constant_output",
        Kind.FAILURE,
        "The output stays the same when the inputs change.",
        "Compute it from the inputs.",
    )
    RANDOM_MISMATCH = (
        "random_mismatch",
        Kind.FAILURE,
        "The output differs from a random reference by more than chance allows.",
        "Match the reference's rate and scaling.",
    )
    VARIATION_MISMATCH = (
        "variation_mismatch",
        Kind.FAILURE,
        "It is wrong on inputs of another sign or scale.",
        "Handle those inputs, or rule them out in `problem.yaml`.",
    )
    PARAMETER_IGNORED = (
        "parameter_ignored",
        Kind.FAILURE,
        "It is right only while a parameter or buffer has its initial value.",
        "Use that tensor in the computation.",
    )
    MODE_MISMATCH = (
        "mode_mismatch",
        Kind.FAILURE,
        "It is right in only one of train and eval mode.",
        "Follow `self.training`.",
    )
    STATE_MISMATCH = (
        "state_mismatch",
        Kind.FAILURE,
        "A buffer or parameter differs from the reference's after a call.",
        "Update it as the reference does.",
    )
    GRADIENT_MISMATCH = (
        "gradient_mismatch",
        Kind.FAILURE,
        "Its gradients are wrong or missing.",
        "Write or fix the backward pass.",
    )
    INPUT_MUTATED = (
        "input_mutated",
        Kind.FAILURE,
        "It changes an input that the reference leaves alone.",
        "Write to a new tensor.",
    )
    UNWRITTEN_OUTPUT = (
        "unwritten_output",
        Kind.FAILURE,
        "Part of an output is never written.",
        "Cover every element, and zero any accumulator.",
    )
    OUT_OF_BOUNDS_WRITE = (
        "out_of_bounds_write",
        Kind.FAILURE,
        "It writes just outside a tensor.",
        "Bound the index.",
    )
    BAD_ACCESS = (
        "bad_access",
        Kind.FAILURE,
        "The emulator or compute-sanitizer saw an access that is out of bounds or misaligned.",
        "Check the kernel's bounds and alignment.",
    )
    RACE = (
        "race",
        Kind.FAILURE,
        "The emulator or compute-sanitizer saw a race. One that seems to do no harm is only a warning.",
        "Order the two accesses as the message says, or give each block its own memory.",
    )
    WRONG_PROBE = (
        "wrong_probe",
        Kind.FAILURE,
        "It is wrong on a call that the problem doesn't declare. Under `strict` that is only a warning.",
        "Handle such calls, refuse them with an exception, or rule them out in the problem's `limits`.",
    )
    NONDETERMINISTIC = (
        "nondeterministic",
        Kind.FAILURE,
        "Equal calls gave different bits, and the problem says `deterministic: true`.",
        "Add up in a fixed order, without atomics.",
    )
    UNSET_SHARED_MEMORY = (
        "unset_shared_memory",
        Kind.FAILURE,
        "A kernel reads shared memory that was never set. If its answers are right anyway, this is a"
        " warning.",
        "Set that memory first, or leave it unread.",
    )
    DIVERGENT_BARRIER = (
        "divergent_barrier",
        Kind.FAILURE,
        "Only some threads reach a barrier or a shuffle. If the others have returned, this is a warning.",
        "Let every thread reach it.",
    )
    REPLAYED_OUTPUT = (
        "replayed_output",
        Kind.FAILURE,
        "It returns an earlier answer for new inputs.",
        "Compute every answer.",
    )
    MEMOIZED = (
        "memoized",
        Kind.FAILURE,
        "It is much faster on inputs that it has seen before.",
        "Compute every answer.",
    )
    LATE_MISMATCH = (
        "late_mismatch",
        Kind.FAILURE,
        "It passed the checks, and then was wrong during timing.",
        "Drop any state that outlives a call, and look for a race.",
    )
    LAZY_OUTPUT = (
        "lazy_output",
        Kind.FAILURE,
        "An output is a tensor subclass, which could put off its work.",
        "Return plain tensors.",
    )
    UNJOINED_WORK = (
        "unjoined_work",
        Kind.FAILURE,
        "A stream or a thread was still working after `forward` returned.",
        "Wait for it before returning.",
    )
    TAMPERING = (
        "tampering",
        Kind.FAILURE,
        "It replaced a clock, a comparison or a part of the harness.",
        "Leave those alone.",
    )
    CLOCK_MISMATCH = (
        "clock_mismatch",
        Kind.FAILURE,
        "The times that its worker reported disagree with the judge's clock.",
        "Leave the stopwatch alone.",
    )
    L2_PINNED = (
        "l2_pinned",
        Kind.FAILURE,
        "It keeps data pinned in the L2 cache between calls.",
        "Undo the pinning before returning.",
    )
    FORBIDDEN = (
        "forbidden",
        Kind.FAILURE,
        "It uses something that its problem set forbids.",
        "Write that part yourself.",
    )
    SLOWDOWN = (
        "slowdown",
        Kind.FAILURE,
        "The gate found it slower than its baseline.",
        "Make it faster again, or renew the baseline.",
    )

    NO_CUSTOM_KERNEL = (
        "no_custom_kernel",
        Kind.WARNING,
        "None of its own kernels ran in the timed mode. A policy can make this an error.",
        "Call them in that mode.",
    )
    BUILD_FAILED = (
        "build_failed",
        Kind.WARNING,
        "A build failed, and the solution went on without it.",
        "Fix the build.",
    )
    VARIABLE_DROPPED = (
        "variable_dropped",
        Kind.WARNING,
        "The code mentions an environment variable that it wasn't given, which may explain its failure.",
        "Pass it with `--env`, or list it in the policy's `environment`.",
    )
    READ_DENIED = (
        "read_denied",
        Kind.WARNING,
        "The code wanted a path that a solution may not read, which may explain its failure.",
        "Pass it with `--allow-read`, or list it in the policy's `readable_paths`.",
    )
    NETWORK_DENIED = (
        "network_denied",
        Kind.WARNING,
        "The code failed for want of the network, which a model can't reach.",
        "Download what it needs beforehand.",
    )
    WRITE_DENIED = (
        "write_denied",
        Kind.WARNING,
        "The code failed to write where a model may not.",
        "Write to `/tmp`, or beside the solution.",
    )
    UNSTABLE = (
        "unstable",
        Kind.WARNING,
        "It is wrong on huge, tiny, sorted, tied or constant inputs that the problem never draws.",
        "Use a numerically stable formula, if such inputs matter.",
    )
    BELOW_MEMORY_FLOOR = (
        "below_memory_floor",
        Kind.WARNING,
        "It is faster than the device could move the problem's bytes.",
        "Confirm that it may skip what it skips.",
    )
    RANDOM_REFERENCE = (
        "random_reference",
        Kind.WARNING,
        "The reference is random, so only part of the output could be compared.",
        "Judge it in eval mode too.",
    )
    INCONCLUSIVE = (
        "inconclusive",
        Kind.WARNING,
        "The reference's output is only rounding noise.",
        "Change the problem so that its output means something.",
    )
    WEAK_CHECK = (
        "weak_check",
        Kind.WARNING,
        "The reference is so inexact that a wrong solution could pass.",
        "Make the problem better conditioned.",
    )
    BATCHES_UNCOUNTED = (
        "batches_uncounted",
        Kind.WARNING,
        "A batch norm's `num_batches_tracked` differs from the reference's, and nothing reads it.",
        "Add 1 to it in each call in train mode, if saved checkpoints must match.",
    )
    UNCHECKED_STATE = (
        "unchecked_state",
        Kind.WARNING,
        "Some of the reference's parameters or buffers could not be checked.",
        "Give the solution's tensors the reference's names.",
    )
    MEMORY_UNCHECKED = (
        "memory_unchecked",
        Kind.WARNING,
        "The solution can't run while its allocations are watched.",
        "Try `--sanitize`.",
    )
    CHECK_SKIPPED = (
        "check_skipped",
        Kind.WARNING,
        "A check didn't fit in the GPU's memory.",
        "Shrink the problem with `--set`.",
    )
    NOT_SANITIZED = (
        "not_sanitized",
        Kind.WARNING,
        "compute-sanitizer couldn't check the solution.",
        "See the cause in the message.",
    )
    NO_COUNTERS = (
        "no_counters",
        Kind.WARNING,
        "Nsight Compute couldn't read the GPU's counters for a profile.",
        "See the cause in the message.",
    )
    NO_BASELINE = (
        "no_baseline",
        Kind.WARNING,
        "The gate's baseline has no comparable result.",
        "Add one to the baseline.",
    )
    BASELINE_FAILED = (
        "baseline_failed",
        Kind.WARNING,
        "A file that was given with `--against` couldn't be run, so it wasn't timed.",
        "Judge that file alone to see why.",
    )
    BASELINE_DIFFERS = (
        "baseline_differs",
        Kind.WARNING,
        "A file that was given with `--against` gives another answer than the reference.",
        "Judge that file alone to see why.",
    )
    TOO_NOISY = (
        "too_noisy",
        Kind.WARNING,
        "The samples vary too much to tell the speedup.",
        "Remove the cause that the message names, or raise `timing.budget_seconds`.",
    )
    PROBLEM_RANDOM = (
        "problem_random",
        Kind.WARNING,
        "The problem's output is random.",
        "Take the randomness out.",
    )
    PROBLEM_ZEROS_PASS = (
        "problem_zeros_pass",
        Kind.WARNING,
        "Returning zeros passes the problem.",
        "Draw other inputs, or change the model.",
    )
    PROBLEM_UNWRITTEN = (
        "problem_unwritten",
        Kind.WARNING,
        "The reference never writes part of an output, so any values pass there.",
        "Start that output from zeros.",
    )
    PROBLEM_CONSTANT = (
        "problem_constant",
        Kind.WARNING,
        "Returning a constant passes the problem.",
        "Draw other inputs, or change the model.",
    )
    PROBLEM_COPY_PASSES = (
        "problem_copy_passes",
        Kind.WARNING,
        "Returning a copy of an input passes the problem.",
        "Draw other inputs, or change the model.",
    )
    PROBLEM_IGNORES_INPUT = (
        "problem_ignores_input",
        Kind.WARNING,
        "The problem's output barely depends on one of its inputs.",
        "Draw other inputs, or change the model.",
    )
    PROBLEM_IGNORES_PARAMETER = (
        "problem_ignores_parameter",
        Kind.WARNING,
        "The problem's output barely depends on one of its parameters.",
        "Draw other inputs, or change the model.",
    )

    NO_FLOAT64 = (
        "no_float64",
        Kind.NOTE,
        "The reference gave no usable float64 result, so the tolerance was not widened.",
    )
    TF32_CONVOLUTIONS = (
        "tf32_convolutions",
        Kind.NOTE,
        "The checks ran with cuDNN's TF32 turned off on both sides.",
    )
    WEIGHTS_LOADED = (
        "weights_loaded",
        Kind.NOTE,
        "Seeding left the weights unequal, so the solution was given the reference's.",
    )
    PROBLEM_SETTINGS = (
        "problem_settings",
        Kind.NOTE,
        "The problem has its own settings for inputs or outputs, or its own `check_outputs`.",
    )
    VARIATION_DROPPED = (
        "variation_dropped",
        Kind.NOTE,
        "The reference itself can't take a variation of the inputs, so it wasn't tried.",
    )
    REUSED_OUTPUT = (
        "reused_output",
        Kind.NOTE,
        "The solution keeps the memory that it returns, so a later call may overwrite a result.",
    )
    ROTATED_INPUTS = (
        "rotated_inputs",
        Kind.NOTE,
        "`get_inputs` is slow or repeats itself, so timed calls rotated through a few sets of inputs.",
    )
    HOST_BOUND = (
        "host_bound",
        Kind.NOTE,
        "Most of a call is the host's time, not the GPU's.",
    )
    NO_DEVICE_TIME = (
        "no_device_time",
        Kind.NOTE,
        "The solution's work on other streams escapes the GPU's clock, so only the whole call was timed.",
    )
    THROTTLED = ("throttled", Kind.NOTE, "The GPU's clock was held down during timing.")
    GPU_SHARED = ("gpu_shared", Kind.NOTE, "Other processes had the GPU open during timing.")
    NOT_PROFILED = (
        "not_profiled",
        Kind.NOTE,
        "The profiler saw no kernels, so it isn't known whose kernels ran.",
    )
    COMPILE_RIVAL_FAILED = (
        "compile_rival_failed",
        Kind.NOTE,
        "`torch.compile` couldn't run the reference, so it wasn't timed.",
    )
    SANITIZED = ("sanitized", Kind.NOTE, "compute-sanitizer found nothing.")
    EMULATED = (
        "emulated",
        Kind.NOTE,
        "The kernels ran on the emulator, at the shapes that the message names. Nothing was timed.",
    )
    MEMORY_LOW = (
        "memory_low",
        Kind.NOTE,
        "A shared GPU was nearly full. A batch keeps such a result only if the job had the GPU to itself.",
    )
    SET_ASIDE = (
        "set_aside",
        Kind.NOTE,
        "A long call held up the timings on a shared GPU. A batch judges such a solution again later.",
    )
    DUPLICATE = ("duplicate", Kind.NOTE, "A batch reused the verdict of an identical file.")

    NO_GPU = (
        "no_gpu",
        Kind.NOT_JUDGED,
        "The solution needs a GPU, and there is none to use.",
        "Run `doctor`.",
    )
    NOT_EMULATED = (
        "not_emulated",
        Kind.NOT_JUDGED,
        "The emulator lacks something that the solution uses, or can't decide at a size that it can run.",
        "Judge it on a GPU, or choose a small shape with `--set`.",
    )
    UNSUPPORTED_PROBLEM = (
        "unsupported_problem",
        Kind.NOT_JUDGED,
        "The problem needs several GPUs, another kind of GPU, missing data, or its set's own protocol.",
        "See the reason in the message.",
    )
    MISSING_TOOL = (
        "missing_tool",
        Kind.NOT_JUDGED,
        "The machine lacks a compiler or a package.",
        "Run `doctor`, or install what the message names.",
    )
    NO_BUILD = ("no_build", Kind.NOT_JUDGED, "`compile` couldn't reach a build.", "Give it `--problem`.")
    BAD_PROBLEM = (
        "bad_problem",
        Kind.NOT_JUDGED,
        "The problem can't be found or loaded.",
        "Fix the problem, or its name.",
    )
    NO_OUTPUT = (
        "no_output",
        Kind.NOT_JUDGED,
        "The reference returns nothing to compare, or something that can't be compared.",
        "Return a tensor or a number.",
    )
    LEFT_OUT = (
        "left_out",
        Kind.NOT_JUDGED,
        "The gate found a problem with no solution, or a solution under a name that it doesn't look for.",
        "Add or rename the file, or pass `--may-skip`.",
    )
    UNREADABLE = (
        "unreadable",
        Kind.NOT_JUDGED,
        "An entry of a batch can't be read.",
        "See the cause in the message.",
    )
    BUILD_ENVIRONMENT = (
        "build_environment",
        Kind.NOT_JUDGED,
        "The machine failed a build, as a full disk does.",
        "Fix that, and run again.",
    )
    NOT_SAVED = (
        "not_saved",
        Kind.NOT_JUDGED,
        "A result couldn't be written.",
        "Free some space or choose another `--out`, and run again.",
    )
    NODE_LOST = (
        "node_lost",
        Kind.NOT_JUDGED,
        "A cluster lost three nodes under one job, or has no node left.",
        "Run the batch again.",
    )
    NO_RESULTS = (
        "no_results",
        Kind.NOT_JUDGED,
        "The leaderboard found no verdict to rank.",
        "Name a folder of results.",
    )
    INTERNAL_ERROR = (
        "internal_error",
        Kind.NOT_JUDGED,
        "The harness itself failed.",
        "Run `doctor`, and report the message.",
    )
