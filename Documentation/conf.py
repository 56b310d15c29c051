# SPDX-License-Identifier: GPL-2.0
project: str = "rpmu"
html_show_copyright: bool = False
extensions: list[str] = ["sphinx.ext.graphviz"]
graphviz_output_format: str = "svg"
