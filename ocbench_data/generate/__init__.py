"""Generation: it joins the demonstrators to the store."""
