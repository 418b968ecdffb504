from ._html import write as write
from ._summary import Summary as Summary
from ._summary import summarize as summarize
