from sidelane_cli.main import main

main()
