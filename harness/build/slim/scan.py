"""Splits C++ text into the statements of each namespace and class, skipping function bodies.

This is not a full parser. It never fails, and errs towards finding too many names.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass

_LITERAL = r"""R"(?P<fence>\w*)\([\s\S]*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]{0,4}|[^'\\\n])'"""
_MARK = re.compile(_LITERAL + r"|[{}();]")
_COMMENT_OR_LITERAL = re.compile(_LITERAL + r"|//[^\n]*|/\*[\s\S]*?\*/")
_DIRECTIVE = re.compile(r"^[ \t]*#.*$", re.MULTILINE)
_NESTED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_DECORATION = re.compile(rf"\[\[.*?\]\]|\b(?:__attribute__|alignas)\s*{_NESTED}")
_ACCESS = re.compile(r"\s*(public|protected|private)\s*:(?!:)")
_NAMESPACE = re.compile(r'(inline )?namespace\b ?([\w:]*)$|extern ?"C(?:\+\+)?"$')
_CLASS = re.compile(r"(?:template ?<[^<>]*> ?)?(class|struct) (\w+)(?: final)?(?: ?:[^:].*)?$")
# Neither qualified, nor followed by what follows a type.
_DECLARED = re.compile(r"(?<![\w:])[A-Za-z_]\w*\b(?! *(?:::|[\w*&]))")
_KEYWORDS = frozenset(
    {
        "const",
        "decltype",
        "enum",
        "extern",
        "final",
        "noexcept",
        "operator",
        "override",
        "requires",
        "static_assert",
        "struct",
        "template",
        "throw",
        "union",
        "using",
        "void",
        "__asm",
        "__asm__",
    }
)
IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")


@dataclass(frozen=True)
class Statement:
    scope: str
    head: str
    body: str | None = None
    public: bool = True


def without_comments(text: str) -> str:
    """Join continued lines and drop comments. Literals stay."""
    return _COMMENT_OR_LITERAL.sub(
        lambda found: " " if found[0][0] == "/" else found[0], text.replace("\\\n", "")
    )


def without_literals(text: str) -> str:
    return re.sub(_LITERAL, '""', text)


def statements(text: str, scopes: Container[str]) -> Iterator[Statement]:
    """Yield the statements of comment-free `text`, at global scope and in each of `scopes`."""
    text = _DIRECTIVE.sub("", text)
    marks = _MARK.finditer(text)
    stack = [("", True)]
    start = parentheses = 0
    for mark in marks:
        token = mark[0]
        parentheses = max(0, parentheses + (token == "(") - (token == ")"))
        if parentheses or token not in ("{", "}", ";"):
            continue
        head, start = text[start : mark.start()], mark.end()
        scope, public = stack[-1]
        while access := _ACCESS.match(head):
            head, public = head[access.end() :], access[1] == "public"
        stack[-1] = (scope, public)
        head = " ".join(_DECORATION.sub(" ", " ".join(head.split())).split())
        if token == "}":
            stack = stack[:-1] or stack
        elif token == ";":
            yield Statement(scope, head, None, public)
        elif opened := _opened_scope(scope, head, scopes):
            yield Statement(scope, head, "", public)
            stack.append(opened)
        else:
            end = _closing_brace(marks) or len(text)
            yield Statement(scope, head, text[start : end - 1], public)
            start = end


def _opened_scope(scope: str, head: str, scopes: Container[str]) -> tuple[str, bool] | None:
    if namespace := _NAMESPACE.match(head):
        name, public = "" if namespace[1] else namespace[2], True
    elif record := _CLASS.match(head):
        name, public = record[2], record[1] == "struct"
    else:
        return None
    inner = "::".join(part for part in (scope, name) if part)
    return (inner, public) if inner == scope or inner in scopes else None


def _closing_brace(marks: Iterator[re.Match[str]]) -> int | None:
    depth = 1
    for mark in marks:
        depth += (mark[0] == "{") - (mark[0] == "}")
        if depth == 0:
            return mark.end()
    return None


def names(statement: Statement) -> set[str]:
    """Return every name that the statement may declare in its scope."""
    head = statement.head
    if namespace := re.match(r"(?:inline )?namespace (\w+)", head):
        return {namespace[1]}
    if imported := re.match(r"using [\w:]*::(\w+)$", head):
        return {imported[1]}
    found = set(re.findall(r"\( ?\* ?(\w+) ?\) ?\(", head))
    if statement.body and re.match(r"(typedef )?enum\b(?! class| struct)", head):
        found.update(re.findall(r"(?:^|,)\s*(\w+)", statement.body))
    parameters = set(re.findall(r"\b(?:typename|class) ?(?:\.\.\.)? ?(\w+)(?= ?[,>=])", head))
    head = re.sub(_NESTED, "()", without_literals(head))
    while (flatter := re.sub(r"<[^<>]*>", " ", head)) != head:
        head = flatter
    found.update(re.findall(r"\b(?:class|struct|union|enum(?: class)?) (\w+)(?![\w:]*::)", head))
    # Initialisers, base classes and trailing return types declare nothing.
    found.update(_DECLARED.findall(re.sub(r"=[^,]*|(?<!:):(?!:).*|->.*", "", head)))
    return found - parameters - _KEYWORDS
