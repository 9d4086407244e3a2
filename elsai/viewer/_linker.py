"""Making one script of JavaScript modules, for a page that is a single file and can fetch nothing.

Each module keeps a scope of its own. It may use `import { a, b } from "./path.js"`, and `export` before a
declaration, and the imports may not go round in a circle.
"""

import posixpath
import re
from collections.abc import Callable

_IMPORT = re.compile(r'^import \{([^}]*)\} from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function\*?|const|class) (\w+))", re.MULTILINE)


def linked(entry: str, read: Callable[[str], str]) -> str:
    """Give a script that runs the module at the path `entry`. `read` gives a path's source."""
    definitions: dict[str, str] = {}  # each after those that it imports

    def define(path: str) -> None:
        def as_a_constant(statement: re.Match[str]) -> str:
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), statement[2]))
            if imported not in definitions:
                define(imported)
            return f'const {{{statement[1].replace(" as ", ": ")}}} = modules["{imported}"];'

        source = _IMPORT.sub(as_a_constant, read(path))
        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", source)
        definitions[path] = f'modules["{path}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();'

    define(entry)
    return "\n".join(['"use strict";', "const modules = {};", *definitions.values()])
