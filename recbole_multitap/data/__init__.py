"""What models learn from (`Dataset`) and are asked (`Query`), and the `Split` behind both."""
