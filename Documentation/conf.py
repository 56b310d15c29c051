# SPDX-License-Identifier: GPL-2.0
project: str = "rpmu"
html_show_copyright: bool = False
