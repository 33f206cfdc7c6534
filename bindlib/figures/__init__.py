"""One function per figure: tables in, plotly out."""
