"""Tables, figures and HTML pages. The numbers that they show are computed by the other packages."""
