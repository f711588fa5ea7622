"""The scan: a search for a peak in m_jj and in both jet masses. docs/scan.md has the method."""
