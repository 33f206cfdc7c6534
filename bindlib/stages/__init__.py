"""What each rule and each public call does: the only place that joins the other parts."""
