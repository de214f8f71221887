"""Everything that knows an older format. It turns stored state into today's, once, on loading."""
