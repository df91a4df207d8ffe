"""Files and text, before they mean anything."""
