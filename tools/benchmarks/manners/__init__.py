"""`jostle bench manners`: how a population drives, beside what is measured on real roads."""
