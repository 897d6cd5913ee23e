from phaseboard.cli.main import main

main()
