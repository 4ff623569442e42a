from tileroller.cli import main

main(prog_name="tileroller")
