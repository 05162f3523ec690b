from fuseline.cli.commands import main

main()
